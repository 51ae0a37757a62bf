#include "runtime/loggers/tensorboard/summaries.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include <muster/error.h>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

#include "runtime/loggers/text.h"

namespace muster::tensorboard {
namespace {

using Message = protozero::pbf_writer;

// The numbers of the fields, by message.
namespace value {
constexpr int kTag = 1, kSimpleValue = 2, kImage = 4, kHistogram = 5, kTensor = 8, kMetadata = 9;
}
namespace histo {
constexpr int kMin = 1, kMax = 2, kCount = 3, kSum = 4, kSumOfSquares = 5, kUpperEdges = 6, kBuckets = 7;
}
namespace picture {
constexpr int kHeight = 1, kWidth = 2, kChannels = 3, kEncoded = 4;
}
namespace plugin {
constexpr int kData = 1, kName = 1, kContent = 2;
}
namespace hparams {
constexpr int kSessionStart = 3, kEntry = 1, kKey = 1, kValue = 2, kNumber = 2, kString = 3, kBool = 4;
}
namespace tensor {
constexpr int kType = 1, kFloats = 5, kTypeFloat = 1;
}

template <typename Fill>
Summary summary(const std::string& name, const Fill& fill) {
  // A tag that is not UTF-8 would make TensorBoard give up on the rest of the file.
  Summary result{.tag = loggers::as_utf8(name), .message = {}};
  Message message(result.message);
  message.add_string(value::kTag, result.tag);
  fill(message);
  return result;
}

void add_hyperparameter(Message& entry, const Hyperparameter& given) {
  constexpr std::int64_t kLargestExact = std::int64_t{1} << std::numeric_limits<double>::digits;
  Message message(entry, hparams::kValue);
  if (const auto* flag = std::get_if<bool>(&given)) {
    message.add_bool(hparams::kBool, *flag);
  } else if (const auto* real = std::get_if<double>(&given); real && std::isfinite(*real)) {
    message.add_double(hparams::kNumber, *real);
  } else if (const auto* whole = std::get_if<std::int64_t>(&given);
             whole && -kLargestExact <= *whole && *whole <= kLargestExact) {
    message.add_double(hparams::kNumber, static_cast<double>(*whole));
  } else {  // also the numbers that the plugin's JSON cannot hold
    message.add_string(hparams::kString, loggers::as_utf8(loggers::text_of(given)));
  }
}

}  // namespace

Summary scalar(const std::string& name, double value) {
  return summary(
      name, [&](Message& message) { message.add_float(value::kSimpleValue, static_cast<float>(value)); });
}

Summary histogram(const std::string& name, std::span<const float> values) {
  constexpr std::size_t kBucketCount = 30;  // as many as TensorBoard draws
  double min = std::numeric_limits<double>::infinity();
  double max = -min;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    min = std::min(min, value);
    max = std::max(max, value);
    count += 1;
    sum += value;
    squares += value * value;
  }
  if (count == 0) return {};

  std::vector<double> buckets(min < max ? kBucketCount : 1);
  const double width = (max - min) / static_cast<double>(buckets.size());
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    buckets[value < max ? std::min(static_cast<std::size_t>((value - min) / width), kBucketCount - 1)
                        : buckets.size() - 1] += 1;
  }
  std::vector<double> edges(buckets.size(), max);
  for (std::size_t i = 1; i < edges.size(); ++i) edges[i - 1] = min + width * static_cast<double>(i);

  return summary(name, [&](Message& parent) {
    Message message(parent, value::kHistogram);
    message.add_double(histo::kMin, min);
    message.add_double(histo::kMax, max);
    message.add_double(histo::kCount, count);
    message.add_double(histo::kSum, sum);
    message.add_double(histo::kSumOfSquares, squares);
    message.add_packed_double(histo::kUpperEdges, edges.begin(), edges.end());
    message.add_packed_double(histo::kBuckets, buckets.begin(), buckets.end());
  });
}

Summary image(const std::string& name, const Pixels& pixels) {
  std::string png;
  const auto append = [](void* target, void* bytes, int size) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(bytes), size);
  };
  if (stbi_write_png_to_func(append, &png, pixels.width, pixels.height, pixels.channels, pixels.bytes, 0) ==
      0) {
    throw Error("there is no memory to encode the image '" + name + "'");
  }
  return summary(name, [&](Message& parent) {
    Message message(parent, value::kImage);
    message.add_int32(picture::kHeight, pixels.height);
    message.add_int32(picture::kWidth, pixels.width);
    message.add_int32(picture::kChannels, pixels.channels);
    message.add_bytes(picture::kEncoded, png);
  });
}

Summary hyperparameters(const Hyperparameters& values) {
  if (values.empty()) return {};
  return summary("_hparams_/session_start_info", [&](Message& message) {
    {
      Message unread(message, value::kTensor);  // a value must have one
      unread.add_enum(tensor::kType, tensor::kTypeFloat);
      unread.add_float(tensor::kFloats, 0);
    }
    Message metadata(message, value::kMetadata);
    Message data(metadata, plugin::kData);
    data.add_string(plugin::kName, "hparams");
    Message content(data, plugin::kContent);
    Message session(content, hparams::kSessionStart);
    for (const auto& [name, given] : values) {
      Message entry(session, hparams::kEntry);
      entry.add_string(hparams::kKey, loggers::as_utf8(name));
      add_hyperparameter(entry, given);
    }
  });
}

}  // namespace muster::tensorboard
