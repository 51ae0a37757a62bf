#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <muster/dataset.h>
#include <muster/random.h>

// Values for LoaderOptions::transform. An image is [C, H, W], of bytes or of floats from 0 to 1. A target of
// two or more dimensions is a mask, [..., H, W], which crops, flips and resizes move along with the image.
// A wrong option throws InputError at once, and a sample that is no image when it comes.
namespace muster::transforms {

using Transform = std::function<void(Sample& sample, Random& random)>;

/// Applies the steps in their order.
Transform compose(std::vector<Transform> steps);

/// In pixels. `{32}` is a square.
struct Size {
  std::int64_t height = 0;
  std::int64_t width = height;
};

struct NormalizeOptions {
  /// One value for each channel, or one for all.
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
};

/// Gives the floats (pixel - mean) / std, where bytes count as the range from 0 to 1.
Transform normalize(const NormalizeOptions& options = {});

struct CropOptions {
  Size size;
  /// Zeros around the image, before it is cropped. An image that is still too small gets more.
  std::int64_t padding = 0;
  /// What a mask holds where the image is padded. LibTorch's losses and the metrics leave -100 out.
  std::int64_t ignore_label = -100;
};

Transform random_crop(const CropOptions& options);
Transform center_crop(const CropOptions& options);

/// Give one of the two.
struct ResizeOptions {
  Size size{};
  /// Keeps the image's proportions.
  std::int64_t shorter_side = 0;
};

/// Bilinear with antialiasing, as in Pillow. A mask takes the nearest pixel.
Transform resize(const ResizeOptions& options);

struct ResizedCropOptions {
  Size size;
  /// The crop's part of the image's area.
  double min_scale = 0.08;
  double max_scale = 1;
  /// The crop's width over its height.
  double min_ratio = 3.0 / 4;
  double max_ratio = 4.0 / 3;
};

/// Crops a random part and resizes it: the usual augmentation for ImageNet.
Transform random_resized_crop(const ResizedCropOptions& options);

struct FlipOptions {
  double probability = 0.5;
};

Transform horizontal_flip(const FlipOptions& options = {});

struct CutoutOptions {
  Size size;
  double probability = 1;
};

/// Zeroes a rectangle around a random pixel, as far as it lies in the image. A mask stays as it is. After
/// normalize, zero is the mean colour.
Transform cutout(const CutoutOptions& options);

}  // namespace muster::transforms
