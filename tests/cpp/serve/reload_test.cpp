// What tests/python cannot try while it stays on loopback: a client on another machine.

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "serve/api/routes.h"

namespace headrace::serve {
namespace {

class DirectLink final : public Link {
 public:
  explicit DirectLink(bool is_local) : is_local_(is_local) {}
  void post(std::function<void()> action) override { action(); }
  bool is_local() const override { return is_local_; }

 private:
  bool is_local_;
};

/// The answer of a server without models to a request that it have none.
Code reload_code(bool is_local, bool allows_remote_reload) {
  ServerOptions options{.allows_remote_reload = allows_remote_reload};
  options.models.config_file = testing::TempDir() + "headrace-models-" + std::to_string(getpid());
  std::ofstream(options.models.config_file) << "model_config_list {}";
  Allowance allowance = 0;
  std::promise<Code> code;
  Repository models(options.models);
  std::filesystem::remove(options.models.config_file);
  Scheduler scheduler(options.limits);
  Dispatcher dispatcher(options, models, scheduler);

  const auto exchange =
      std::make_shared<Exchange>(std::make_shared<DirectLink>(is_local), allowance,
                                 [&](Reply& reply) { code.set_value(reply.status.code); });
  exchange->body.assign("\x0A\x02\x0A\x00", 4);
  std::future<Code> answer = code.get_future();
  grpc_service(dispatcher)
      .at("/tensorflow.serving.ModelService/HandleReloadConfigRequest")
      .handle(exchange);
  return answer.get();
}

TEST(Reload, IsForLocalClientsUnlessAFlagOpensIt) {
  EXPECT_EQ(reload_code(/*is_local=*/true, /*allows_remote_reload=*/false), Code::Ok);
  EXPECT_EQ(reload_code(/*is_local=*/false, /*allows_remote_reload=*/false),
            Code::PermissionDenied);
  EXPECT_EQ(reload_code(/*is_local=*/false, /*allows_remote_reload=*/true), Code::Ok);
}

}  // namespace
}  // namespace headrace::serve
