// Says on standard error what the program waits for, if the notice is still alive after 2 s.
#pragma once

#include <chrono>
#include <cstdio>
#include <future>
#include <string>

namespace tdnn::runtime {

class WaitNotice {
 public:
  explicit WaitNotice(std::string text)
      : watcher_(std::async(std::launch::async, [text, done = done_.get_future()] {
          if (done.wait_for(std::chrono::seconds(2)) == std::future_status::ready) return;
          std::fprintf(stderr, "tiny_dpcpp_nn: %s\n", text.c_str());
        })) {}
  ~WaitNotice() { done_.set_value(); }

 private:
  std::promise<void> done_;
  std::future<void> watcher_;  // whose destructor joins the thread
};

}  // namespace tdnn::runtime
