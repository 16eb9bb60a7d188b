#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "real/model.cuh"

// The expert's inference servers.

namespace sluice::bench {

struct request {
  std::span<const __half> input;
  std::span<__half> output;
};

/// A stream, a handle and buffers, with a graph of upload, model and download for each batch size.
class graph_runner {
 public:
  graph_runner(const dense_model& model, std::size_t most_rows)
      : model_(model),
        most_rows_(most_rows),
        pinned_(make_pinned_memory(most_rows * row_bytes)),
        device_(make_device_memory(most_rows * row_bytes)) {
    cublasHandle_t made = nullptr;
    check_cublas(cublasCreate(&made));
    handle_.reset(made);
    check_cublas(cublasSetStream(made, stream_.get()));
    check_cublas(cublasSetWorkspace(made, workspace_.get(), workspace_bytes));
    std::memset(pinned_.get(), 0, most_rows * row_bytes);
  }

  /// Computes `rows` rows, of which the requests are the first.
  void serve(std::span<const request> requests, std::size_t rows) {
    for (std::size_t i = 0; i < requests.size(); ++i) {
      std::ranges::copy(requests[i].input, inputs_in(pinned_.get()) + i * dense_model::input_width);
    }
    owned_graph& graph = graphs_[rows];
    if (!graph) graph = capture(rows);
    check(cudaGraphLaunch(graph.get(), stream_.get()));
    check(cudaStreamSynchronize(stream_.get()));
    for (std::size_t i = 0; i < requests.size(); ++i) {
      std::memcpy(requests[i].output.data(),
                  outputs_in(pinned_.get()) + i * dense_model::output_width,
                  requests[i].output.size_bytes());
    }
  }

 private:
  using owned_graph = std::unique_ptr<CUgraphExec_st, released_by<cudaGraphExecDestroy>>;

  static constexpr std::size_t workspace_bytes = 32 << 20;
  static constexpr std::size_t row_bytes =
      (dense_model::input_width + dense_model::output_width + dense_model::work_width) *
      sizeof(__half);

  static __half* inputs_in(std::byte* memory) { return reinterpret_cast<__half*>(memory); }
  __half* outputs_in(std::byte* memory) const {
    return inputs_in(memory) + most_rows_ * dense_model::input_width;
  }

  owned_graph capture(std::size_t rows) {
    const cudaStream_t stream = stream_.get();
    __half* const outputs = outputs_in(device_.get());
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    check(cudaMemcpyAsync(device_.get(), pinned_.get(),
                          rows * dense_model::input_width * sizeof(__half), cudaMemcpyHostToDevice,
                          stream));
    model_.forward(handle_.get(), stream, rows, inputs_in(device_.get()),
                   outputs + most_rows_ * dense_model::output_width, outputs);
    check(cudaMemcpyAsync(outputs_in(pinned_.get()), outputs,
                          rows * dense_model::output_width * sizeof(__half), cudaMemcpyDeviceToHost,
                          stream));
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t made = nullptr;
    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiate(&made, captured));
    check(cudaGraphDestroy(captured));
    return owned_graph(made);
  }

  const dense_model& model_;
  std::size_t most_rows_;
  pinned_memory pinned_;
  device_memory device_;
  device_memory workspace_ = make_device_memory(workspace_bytes);
  owned_stream stream_ = make_stream();
  std::unique_ptr<cublasContext, released_by<cublasDestroy>> handle_;
  std::map<std::size_t, owned_graph> graphs_;
};

/// Two threads, each with a graph_runner, take whatever requests wait, padded to a multiple of 8.
class hand_batcher {
 public:
  static constexpr std::size_t most_rows = 64;

  explicit hand_batcher(const dense_model& model) {
    for (int i = 0; i < 2; ++i) {
      graph_runner& own = runners_.emplace_back(model, most_rows);
      for (std::size_t rows = 8; rows <= most_rows; rows += 8) own.serve({}, rows);
      threads_.emplace_back([this, &own](const std::stop_token& stop) { work(own, stop); });
    }
  }

  void serve(request asked) {
    std::unique_lock lock(mutex_);
    requests_.push_back(asked);
    const std::future<void> answered = promises_.emplace_back().get_future();
    lock.unlock();
    arrived_.notify_one();
    answered.wait();
  }

 private:
  void work(graph_runner& own, const std::stop_token& stop) {
    std::vector<request> batch;
    std::vector<std::promise<void>> callers;
    for (std::unique_lock lock(mutex_);
         arrived_.wait(lock, stop, [this] { return !requests_.empty(); }); lock.lock()) {
      batch.swap(requests_);
      callers.swap(promises_);
      lock.unlock();
      own.serve(batch, (batch.size() + 7) / 8 * 8);
      for (std::promise<void>& each : callers) each.set_value();
      batch.clear();
      callers.clear();
    }
  }

  std::mutex mutex_;  // Guards the next two. There are no more clients than most_rows.
  std::vector<request> requests_;
  std::vector<std::promise<void>> promises_;
  std::condition_variable_any arrived_;
  std::deque<graph_runner> runners_;
  std::vector<std::jthread> threads_;
};

}  // namespace sluice::bench
