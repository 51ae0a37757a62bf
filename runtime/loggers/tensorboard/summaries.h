#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <muster/hyperparameters.h>

// What TensorBoard shows, each as a Summary.Value message of its summary.proto.
namespace muster::tensorboard {

struct Summary {
  std::string tag;
  /// Empty if there is nothing to show.
  std::string message;
};

/// Rows from top to bottom, with the 1, 3 or 4 channels of a pixel side by side.
struct Pixels {
  const std::uint8_t* bytes;
  int height;
  int width;
  int channels;
};

Summary scalar(const std::string& name, double value);
/// Of the finite ones among `values`.
Summary histogram(const std::string& name, std::span<const float> values);
Summary image(const std::string& name, const Pixels& pixels);
/// The HParams plugin takes every scalar of the same folder for a metric of these.
Summary hyperparameters(const Hyperparameters& values);

}  // namespace muster::tensorboard
