// The custom call takes the rows and then the state's leaves. It gives the outputs and then, unless
// it only predicts, the new leaves, which `jax.ffi` has aliased to the old. Under `vmap` all have
// the same leading axes, whose members go on threads.
//
// This uses XLA's C interface, and only what its first version has. So the build works with older
// releases of jaxlib than the one whose header it saw.

#include "xla.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "../kernel.h"
#include "xla/ffi/api/c_api.h"

namespace jbels {
namespace {

// The fields of `Rows` and of `Outputs`. An absent one has one axis, of length 0.
constexpr std::size_t kRowFields = 5;
constexpr std::size_t kOutputFields = 7;
// Starting a thread costs about as much as a few rows.
constexpr std::int64_t kRowsPerThread = 64;

Type type_of(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_F32:
      return Type::kFloat32;
    case XLA_FFI_DataType_S32:
      return Type::kInt32;
    case XLA_FFI_DataType_U32:
      return Type::kUint32;
    case XLA_FFI_DataType_U8:
      return Type::kUint8;
    case XLA_FFI_DataType_PRED:
      return Type::kBool;
    default:
      throw std::invalid_argument("an array has a type that the kernel does not take");
  }
}

std::int64_t product(std::span<const std::int64_t> lengths) {
  std::int64_t total = 1;
  for (const std::int64_t length : lengths) total *= length;
  return total;
}

std::int64_t size_in_bytes(const Buffer& buffer) {
  return product(buffer.shape) *
         (buffer.type == Type::kUint8 || buffer.type == Type::kBool ? 1 : 4);
}

// Returns one member's part of each buffer.
std::vector<Buffer> parts_of(std::span<void* const> buffers, std::span<const std::int64_t> batch,
                             std::int64_t member) {
  std::vector<Buffer> parts;
  parts.reserve(buffers.size());
  for (const void* untyped : buffers) {
    const auto* whole = static_cast<const XLA_FFI_Buffer*>(untyped);
    const std::span<const std::int64_t> shape(whole->dims, whole->rank);
    if (shape.size() < batch.size() || !std::equal(batch.begin(), batch.end(), shape.begin())) {
      throw std::invalid_argument("the arrays differ in their leading axes");
    }
    Buffer part{
        .data = nullptr, .type = type_of(whole->dtype), .shape = shape.subspan(batch.size())};
    part.data = static_cast<char*>(whole->data) + member * size_in_bytes(part);
    parts.push_back(part);
  }
  return parts;
}

Buffer unless_absent(const Buffer& buffer) {
  return buffer.shape.size() == 1 && buffer.shape[0] == 0 ? Buffer{} : buffer;
}

void run_member(const XLA_FFI_CallFrame& frame, std::span<const double> settings,
                std::span<const std::int64_t> batch, std::int64_t member) {
  const auto given =
      parts_of({frame.args.args, static_cast<std::size_t>(frame.args.size)}, batch, member);
  const auto results =
      parts_of({frame.rets.rets, static_cast<std::size_t>(frame.rets.size)}, batch, member);
  const auto old_leaves = std::span(given).subspan(kRowFields);
  const auto new_leaves = std::span(results).subspan(kOutputFields);
  for (std::size_t i = 0; i < new_leaves.size(); ++i) {
    const std::int64_t size = size_in_bytes(old_leaves[i]);
    if (size != size_in_bytes(new_leaves[i]))
      throw std::invalid_argument("a leaf changes its size");
    if (size > 0 && new_leaves[i].data != old_leaves[i].data) {
      std::memcpy(new_leaves[i].data, old_leaves[i].data, size);
    }
  }
  const bool learns = !new_leaves.empty();
  const auto kernel = Kernel::open(settings, learns ? new_leaves : old_leaves, given[0].shape[0]);
  kernel->step_rows({.x = given[0],
                     .y = given[1],
                     .weight = given[2],
                     .issued = unless_absent(given[3]),
                     .issued_at = unless_absent(given[4])},
                    {.prediction = results[0],
                     .proba = results[1],
                     .deviation = results[2],
                     .margins = results[3],
                     .memory = results[4],
                     .drift = results[5],
                     .issued = results[6]});
  if (learns) kernel->write_back();
}

// Both attributes are arrays of doubles.
std::span<const double> attribute(const XLA_FFI_Attrs& attributes, std::string_view name) {
  for (std::int64_t i = 0; i < attributes.size; ++i) {
    const std::string_view found(attributes.names[i]->ptr, attributes.names[i]->len);
    if (found != name || attributes.types[i] != XLA_FFI_AttrType_ARRAY) continue;
    const auto* array = static_cast<const XLA_FFI_Array*>(attributes.attrs[i]);
    if (array->dtype == XLA_FFI_DataType_F64 && array->size > 0) {
      return {static_cast<const double*>(array->data), array->size};
    }
  }
  throw std::invalid_argument("an attribute of the custom call is missing");
}

void run(const XLA_FFI_CallFrame& frame) {
  const std::int64_t n_leaves = frame.args.size - std::int64_t{kRowFields};
  const std::int64_t n_new_leaves = frame.rets.size - std::int64_t{kOutputFields};
  if (n_leaves < 0 || (n_new_leaves != 0 && n_new_leaves != n_leaves)) {
    throw std::invalid_argument("the custom call has the wrong number of arrays");
  }
  const auto* x = static_cast<const XLA_FFI_Buffer*>(frame.args.args[0]);
  if (x->rank < 2) throw std::invalid_argument("x has the wrong shape");
  const std::span<const std::int64_t> batch(x->dims, x->rank - 2);
  const std::int64_t n_members = product(batch);
  const auto settings = attribute(frame.attrs, "settings");
  const std::int64_t n_threads =
      std::min({static_cast<std::int64_t>(attribute(frame.attrs, "threads")[0]), n_members,
                n_members * x->dims[x->rank - 2] / kRowsPerThread});

  std::atomic<std::int64_t> next = 0;
  std::mutex failing;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (auto i = next++; i < n_members; i = next++) run_member(frame, settings, batch, i);
    } catch (...) {
      const std::scoped_lock lock(failing);
      failure = std::current_exception();
    }
  };
  std::vector<std::thread> helpers;
  try {
    for (std::int64_t i = 1; i < n_threads; ++i) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do as well.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  XLA_FFI_Extension_Base* extension = frame->extension_start;
  if (extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version = {.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
                             .extension_start = nullptr,
                             .major_version = 0,
                             .minor_version = 1};
    metadata->traits = 0;
    return nullptr;
  }
  try {
    run(*frame);
    return nullptr;
  } catch (const std::exception& error) {
    XLA_FFI_Error_Create_Args arguments{.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE,
                                        .extension_start = nullptr,
                                        .message = error.what(),
                                        .errc = XLA_FFI_Error_Code_INVALID_ARGUMENT};
    return frame->api->XLA_FFI_Error_Create(&arguments);
  }
}

}  // namespace

void* xla_handler() { return reinterpret_cast<void*>(&handle); }

}  // namespace jbels
