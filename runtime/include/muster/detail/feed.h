#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>

// The thin layer between Engine and the types of the user's data. Not for use outside Muster.
namespace muster::detail {

/// Where a batch stands among those of its step. Data that does not tell its length may end before `count`.
struct BatchPlace {
  std::int64_t index = 0;
  std::int64_t count = 1;

  bool is_last() const { return index + 1 == count; }
};

class Feed {
 public:
  virtual ~Feed() = default;
  virtual std::optional<std::int64_t> length() const = 0;
  virtual bool seeks() const = 0;
  /// Opens `epoch`, counted from 0, after its first `done` batches.
  virtual void open(std::int64_t epoch, std::int64_t done) = 0;
  /// Moves to the next batch, if there is one.
  virtual bool fetch() = 0;
  virtual void step() = 0;
  virtual void close() = 0;
};

template <typename Data>
concept Seekable = requires(Data& data) {
  data.seek(0, 0);
  data.batches_per_epoch();
};

template <typename Data, typename Step>
class RangeFeed final : public Feed {
 public:
  RangeFeed(Data& data, Step& step) : data_(data), step_(step) {}

  std::optional<std::int64_t> length() const override {
    if constexpr (Seekable<Data>) {
      return data_.batches_per_epoch();
    } else if constexpr (requires { std::ssize(data_); }) {
      return std::ssize(data_);
    } else {
      return std::nullopt;
    }
  }

  bool seeks() const override { return Seekable<Data>; }

  void open(std::int64_t epoch, std::int64_t done) override {
    if constexpr (Seekable<Data>) {
      data_.seek(epoch, done);
    } else {
      while (done > 0 && fetch()) --done;
    }
  }

  bool fetch() override {
    if (!cursor_) {
      cursor_.emplace(std::begin(data_));
    } else if (*cursor_ != std::end(data_)) {
      ++*cursor_;
    }
    return *cursor_ != std::end(data_);
  }

  void step() override { step_(**cursor_); }
  void close() override { cursor_.reset(); }

 private:
  Data& data_;
  Step& step_;
  std::optional<decltype(std::begin(std::declval<Data&>()))> cursor_;
};

}  // namespace muster::detail
