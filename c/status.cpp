#include "c/status.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>
#include <system_error>

namespace headrace::c {
namespace {

TF_Code code_for_errno(int number) {
  switch (number) {
    case 0: return TF_OK;
    case E2BIG:
    case EDESTADDRREQ:
    case EDOM:
    case EFAULT:
    case EILSEQ:
    case EINVAL:
    case ENAMETOOLONG:
    case ENOPROTOOPT:
    case ENOSTR:
    case ENOTSOCK:
    case ENOTTY:
    case EPROTOTYPE:
    case ESPIPE: return TF_INVALID_ARGUMENT;
    case ETIME:
    case ETIMEDOUT: return TF_DEADLINE_EXCEEDED;
    case ENODEV:
    case ENOENT:
    case ENXIO:
    case ESRCH: return TF_NOT_FOUND;
    case EADDRNOTAVAIL:
    case EALREADY:
    case EEXIST: return TF_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS: return TF_PERMISSION_DENIED;
    case EADDRINUSE:
    case EBADF:
    case EBUSY:
    case ECHILD:
    case EISCONN:
    case EISDIR:
    case ENOTBLK:
    case ENOTCONN:
    case ENOTDIR:
    case ENOTEMPTY:
    case EPIPE:
    case ESHUTDOWN:
    case ETXTBSY: return TF_FAILED_PRECONDITION;
    case EDQUOT:
    case EMFILE:
    case EMLINK:
    case ENFILE:
    case ENOBUFS:
    case ENODATA:
    case ENOMEM:
    case ENOSR:
    case ENOSPC:
    case EUSERS: return TF_RESOURCE_EXHAUSTED;
    case EFBIG:
    case EOVERFLOW:
    case ERANGE: return TF_OUT_OF_RANGE;
    case EAFNOSUPPORT:
    case ENOSYS:
    case ENOTSUP:
    case EPFNOSUPPORT:
    case EPROTONOSUPPORT:
    case ESOCKTNOSUPPORT:
    case EXDEV: return TF_UNIMPLEMENTED;
    case EAGAIN:
    case ECONNABORTED:
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case EINTR:
    case ENETDOWN:
    case ENETRESET:
    case ENETUNREACH:
    case ENOLCK:
    case ENOLINK:
    case ENONET: return TF_UNAVAILABLE;
    case EDEADLK:
    case ESTALE: return TF_ABORTED;
    case ECANCELED: return TF_CANCELLED;
    default: return TF_UNKNOWN;
  }
}

}  // namespace

void set_status(TF_Status* status, TF_Code code, std::string_view message) noexcept {
  if (status == nullptr || (code == TF_OK && status->code == TF_OK)) return;
  status->code = code;
  try {
    status->message = code == TF_OK ? "" : message;
  } catch (const std::bad_alloc&) {
    status->message.clear();
  }
  status->payloads.clear();
}

void report_exception(TF_Status* status) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    set_status(status, static_cast<TF_Code>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    set_status(status, TF_RESOURCE_EXHAUSTED, "the call needs more memory than there is");
  } catch (const std::length_error&) {
    set_status(status, TF_RESOURCE_EXHAUSTED, "the call needs more memory than can be addressed");
  } catch (const std::exception& error) {
    set_status(status, TF_INTERNAL, error.what());
  } catch (...) {
    set_status(status, TF_UNKNOWN, "an unknown exception");
  }
}

std::string_view bytes_of(const TF_Buffer* buffer) {
  return buffer == nullptr || buffer->data == nullptr ? "" : bytes_at(buffer->data, buffer->length);
}

void fill(TF_Buffer* buffer, std::string_view bytes) {
  require(buffer != nullptr && buffer->data == nullptr, "the TF_Buffer for a result must be empty");
  void* copy = std::malloc(bytes.size() + 1);
  if (copy == nullptr) throw std::bad_alloc();
  bytes.copy(static_cast<char*>(copy), bytes.size());
  *buffer = {copy, bytes.size(), [](void* data, size_t /*length*/) { std::free(data); }};
}

TF_Buffer* new_buffer(std::string_view bytes) {
  TF_Buffer buffer{};
  fill(&buffer, bytes);
  return new TF_Buffer(buffer);
}

}  // namespace headrace::c

using namespace headrace::c;

// Some clients read the leading numbers to learn how strings are laid out.
const char* TF_Version() { return "2.19.1"; }

TF_Status* TF_NewStatus() { return new TF_Status; }
void TF_DeleteStatus(TF_Status* status) { delete status; }
TF_Code TF_GetCode(const TF_Status* status) { return status->code; }
const char* TF_Message(const TF_Status* status) { return status->message.c_str(); }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  set_status(status, code, message == nullptr ? "" : message);
}

void TF_SetStatusFromIOError(TF_Status* status, int error_number, const char* context) {
  set_status(status, code_for_errno(error_number),
             fmt::format("{}; {}", context, std::generic_category().message(error_number)));
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  if (status->code != TF_OK) status->payloads[key] = value;
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* argument) {
  for (const auto& [key, value] : status->payloads) visitor(key.c_str(), value.c_str(), argument);
}

TF_Buffer* TF_NewBuffer() { return new TF_Buffer{}; }
TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  return guarded(nullptr, [&] { return new_buffer(bytes_at(bytes, length)); }, nullptr);
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer != nullptr && buffer->data_deallocator != nullptr)
    buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  delete buffer;
}
