#include "proxy/net/network_profile_windows.hpp"

#include "proxy/os/win32_windows.hpp"
// After windows.h, which they need.
#include <netlistmgr.h>
#include <objbase.h>

namespace towline::win32 {
namespace {

struct ComReleaser {
  void operator()(IUnknown* object) const { object->Release(); }
};

template <class Interface>
using ComObject = std::unique_ptr<Interface, ComReleaser>;

// Requires connectivity, to skip WSL's own adapter: that is Public too, but leads to no other network.
bool is_public_and_in_use(INetwork& network) {
  static constexpr unsigned kInUse = NLM_CONNECTIVITY_IPV4_LOCALNETWORK | NLM_CONNECTIVITY_IPV4_INTERNET |
                                     NLM_CONNECTIVITY_IPV6_LOCALNETWORK | NLM_CONNECTIVITY_IPV6_INTERNET;
  NLM_NETWORK_CATEGORY category{};
  NLM_CONNECTIVITY connectivity{};
  return network.GetCategory(&category) == S_OK && category == NLM_NETWORK_CATEGORY_PUBLIC &&
         network.GetConnectivity(&connectivity) == S_OK && (static_cast<unsigned>(connectivity) & kInUse) != 0;
}

bool ask_network_list() {
  void* raw = nullptr;
  if (CoCreateInstance(__uuidof(NetworkListManager), nullptr, CLSCTX_ALL, __uuidof(INetworkListManager), &raw) != S_OK)
    return false;
  const ComObject<INetworkListManager> manager(static_cast<INetworkListManager*>(raw));
  IEnumNetworks* list = nullptr;
  if (manager->GetNetworks(NLM_ENUM_NETWORK_CONNECTED, &list) != S_OK) return false;
  const ComObject<IEnumNetworks> networks(list);
  for (INetwork* next = nullptr; networks->Next(1, &next, nullptr) == S_OK;) {
    if (is_public_and_in_use(*ComObject<INetwork>(next))) return true;
  }
  return false;
}

}  // namespace

bool on_public_network() {
  if (CoInitializeEx(nullptr, COINIT_MULTITHREADED) < 0) return false;
  const bool found = ask_network_list();
  CoUninitialize();
  return found;
}

}  // namespace towline::win32
