#include "driver/host/host_driver.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <latch>
#include <memory>
#include <utility>
#include <vector>

#include "driver/address_map.hpp"
#include "driver/host/host_stream.hpp"
#include "system/limits.hpp"

namespace sluice::detail {
namespace {

// Keeps the host's devices apart from the GPUs.
constexpr device_id first_host_id = 4096;
// A copy this small costs less than waking the stream's thread.
constexpr std::size_t inline_copy_bytes = std::size_t{64} << 10;

host_stream& stream_of(stream_handle stream) { return *reinterpret_cast<host_stream*>(stream); }

/// Counts the records that their streams have not reached.
using host_event = std::shared_ptr<std::atomic<int>>;

host_event& event_of(event_handle event) { return *reinterpret_cast<host_event*>(event); }

host_graph& graph_of(graph_handle graph) { return *reinterpret_cast<host_graph*>(graph); }

template <class Work>
status enqueue(stream_handle stream, Work work) {
  return without_throwing([&] { return stream_of(stream).enqueue(std::move(work)); });
}

class host_driver final : public driver {
 public:
  host_driver(int device, const std::string& fallback_reason) {
    traits_.device = {.back_end = back_end::host,
                      .device = device,
                      .name = "host",
                      .memory_bytes = usable_memory_bytes() / 4,
                      .fallback_reason = fallback_reason};
    traits_.id = static_cast<device_id>(first_host_id + device);
  }

  const driver_traits& traits() const override { return traits_; }

  std::string describe(status result) const override {
    if (result == status::host_work_failed) return "work on a host stream threw an exception";
    if (result == status::out_of_memory) return "out of memory";
    if (result == status::no_thread) return "the system refuses a thread for a host stream";
    return "error " + std::to_string(static_cast<int>(result));
  }

  thread_binding bind() override { return {}; }
  void unbind(const thread_binding& /*binding*/) override {}

  status free_memory(std::size_t& bytes) override {
    const std::size_t total = traits_.device.memory_bytes;
    bytes = total - std::min(total, device_bytes_.load());
    return status::ok;
  }

  status allocate(memory_kind kind, std::size_t bytes, void*& memory) override {
    const bool is_device = kind == memory_kind::device;
    const status result =
        make(is_device ? memory_type::device : memory_type::pinned, bytes, memory);
    if (result == status::ok && is_device) device_bytes_ += bytes;
    return result;
  }

  status release(memory_kind kind, void* memory, std::size_t bytes) override {
    if (kind == memory_kind::device) device_bytes_ -= bytes;
    host_addresses().remove(memory);
    std::free(memory);
    return status::ok;
  }

  status locate(const void* memory, memory_region& region) override {
    region = host_addresses().find(memory);
    return status::ok;
  }

  status pin(void* memory, std::size_t bytes, pin_access /*use*/) override {
    return record(memory_type::pinned, memory, bytes, any_device);
  }

  status unpin(void* memory) override {
    return host_addresses().remove(memory) ? status::ok : status::not_pinned;
  }

  status allocate_managed(std::size_t bytes, void*& memory) override {
    return make(memory_type::managed, bytes, memory);
  }

  status release_managed(void* memory) override {
    host_addresses().remove(memory);
    std::free(memory);
    return status::ok;
  }

  status advise(const void* /*memory*/, std::size_t /*bytes*/, managed_advice /*advice*/) override {
    return status::ok;
  }

  status prefetch(const void* /*memory*/, std::size_t /*bytes*/, bool /*to_device*/,
                  stream_handle /*stream*/) override {
    return status::ok;
  }

  status create_stream(priority /*urgency*/, stream_handle& stream) override {
    return without_throwing([&] {
      stream = reinterpret_cast<stream_handle>(new host_stream);
      return status::ok;
    });
  }

  status destroy_stream(stream_handle stream) override {
    delete &stream_of(stream);
    return status::ok;
  }

  status query(stream_handle stream) override { return stream_of(stream).query(); }

  status create_event(event_handle& event) override {
    return without_throwing([&] {
      event = reinterpret_cast<event_handle>(new host_event(std::make_shared<std::atomic<int>>()));
      return status::ok;
    });
  }

  status destroy_event(event_handle event) override {
    delete &event_of(event);
    return status::ok;
  }

  status record_event(event_handle event, stream_handle stream) override {
    const host_event& pending = event_of(event);
    ++*pending;
    const status result = enqueue(stream, [pending] { --*pending; });
    if (result != status::ok) --*pending;
    return result;
  }

  status query_event(event_handle event) override {
    return *event_of(event) == 0 ? status::ok : status::not_ready;
  }

  status record_blocking_event(stream_handle stream) override {
    return without_throwing([&] {
      blocking_event_ = std::make_shared<std::latch>(1);
      return enqueue(stream, [reached = blocking_event_] { reached->count_down(); });
    });
  }

  void await_blocking_event() override { blocking_event_->wait(); }

  status copy(void* to, const void* from, std::size_t bytes, stream_handle stream) override {
    if (bytes <= inline_copy_bytes && stream_of(stream).is_idle()) {
      std::memcpy(to, from, bytes);
      return status::ok;
    }
    return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }

  status copy_boxes(std::span<const box_copy> boxes, stream_handle stream) override {
    return without_throwing([&] {
      return enqueue(stream, [all = std::vector(boxes.begin(), boxes.end())] {
        for (const box_copy& box : all) for_each_row(box, std::memcpy);
      });
    });
  }

  status enqueue_on_host(stream_handle stream, std::function<void()> work) override {
    return stream_of(stream).enqueue(std::move(work));
  }

  status begin_capture(stream_handle stream) override {
    stream_of(stream).begin_capture();
    return status::ok;
  }

  status end_capture(stream_handle stream, graph_handle* graph) override {
    host_graph recorded = stream_of(stream).end_capture();
    return without_throwing([&] {
      if (graph != nullptr) {
        *graph = reinterpret_cast<graph_handle>(new host_graph(std::move(recorded)));
      }
      return status::ok;
    });
  }

  status launch_graph(graph_handle graph, stream_handle stream) override {
    return enqueue(stream, [graph] {
      for (const auto& work : graph_of(graph)) work();
    });
  }

  status destroy_graph(graph_handle graph) override {
    delete &graph_of(graph);
    return status::ok;
  }

  void push_range(const char* /*name*/) override {}
  void pop_range() override {}

 private:
  static status record(memory_type type, const void* memory, std::size_t bytes, device_id device) {
    return without_throwing([&] {
      const memory_region region{type, number_of(memory), number_of(memory) + bytes, device};
      return host_addresses().add(region) ? status::ok : status::already_pinned;
    });
  }

  status make(memory_type type, std::size_t bytes, void*& memory) const {
    memory = std::aligned_alloc(traits_.granularity, round_up(bytes, traits_.granularity));
    if (memory != nullptr && record(type, memory, bytes, traits_.id) != status::out_of_memory) {
      return status::ok;
    }
    std::free(std::exchange(memory, nullptr));
    return status::out_of_memory;
  }

  driver_traits traits_;
  // Not a promise: one that is dropped unkept allocates, and aborts if it cannot.
  std::shared_ptr<std::latch> blocking_event_;
  std::atomic<std::size_t> device_bytes_{0};
};

}  // namespace

std::shared_ptr<driver> open_host_driver(int device, const std::string& fallback_reason) {
  return std::make_shared<host_driver>(device, fallback_reason);
}

}  // namespace sluice::detail
