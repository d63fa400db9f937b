// Status codes, and the exception that carries one together with its cause.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <sstream>
#include <string>
#include <system_error>

namespace datadist {

// The values of CANN's LLM-DataDist.
enum class Status : uint32_t {
  kSuccess = 0,
  kFailed = 0xFFFFFFFF,
  kWaitProcessTimeout = 0x5010B001,
  kKvCacheNotExist = 0x5010B002,
  kRepeatRequest = 0x5010B003,
  kRequestAlreadyCompleted = 0x5010B004,
  kParamInvalid = 0x5010B005,
  kEngineFinalized = 0x5010B006,
  kNotYetLink = 0x5010B007,
  kAlreadyLink = 0x5010B008,
  kLinkFailed = 0x5010B009,
  kUnlinkFailed = 0x5010B00A,
  kNotifyPromptUnlinkFailed = 0x5010B00B,
  kClusterNumExceedLimit = 0x5010B00C,
  kProcessingLink = 0x5010B00D,
  kDeviceOutOfMemory = 0x5010B00E,
  kPrefixAlreadyExist = 0x5010B00F,
  kPrefixNotExist = 0x5010B010,
  kSeqLenOverLimit = 0x5010B011,
  kNoFreeBlock = 0x5010B012,
  kBlocksOutOfMemory = 0x5010B013,
  kExistLink = 0x5010B018,
  kFeatureNotEnabled = 0x5010B019,
  kTimeout = 0x5010B01A,
  kLinkBusy = 0x5010B01B,
  kOutOfMemory = 0x5010B01C,
  kDeviceMemError = 0x7BCAD,
  kSuspectRemoteError = 0x7BCB1,
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Copies go to other threads. A std::runtime_error would share its text through a count that TSan
// cannot see, and be reported as a race.
class Error : public std::exception {
 public:
  template <class... Parts>
  explicit Error(Status status, const Parts&... message)
      : message_(std::make_shared<const std::string>(concat(message...))), status_(status) {}
  // Declared so that there is no move, which would leave an error with no text.
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  const char* what() const noexcept override { return message_->c_str(); }
  Status status() const { return status_; }

 private:
  std::shared_ptr<const std::string> message_;
  Status status_;
};

template <class... Parts>
Error invalid(const Parts&... message) {
  return Error(Status::kParamInvalid, message...);
}

template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) [[unlikely]]
    throw invalid(message...);
}

// A stream of bytes stopped early. That is often a symptom, and the peer may know the cause.
class Broken : public Error {
 public:
  template <class... Parts>
  explicit Broken(const Parts&... message) : Error(Status::kLinkFailed, message...) {}
};

inline std::string os_message(int error_number) {
  return std::generic_category().message(error_number);
}

inline Error as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
  return Error(no_memory ? Status::kOutOfMemory : Status::kFailed, exception.what());
}

}  // namespace datadist
