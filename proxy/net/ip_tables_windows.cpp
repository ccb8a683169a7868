#include "proxy/net/ip_tables_windows.hpp"

#include "proxy/net/sockaddr.hpp"
#include "proxy/os/win32_windows.hpp"
// After winsock2.h, which it needs.
#include <iphlpapi.h>

namespace towline::win32 {
namespace {

// Calls `fill` with more room until the table fits, since it can grow between two calls. Null if that fails.
template <class Fill>
LocalMemory read_table(Fill fill) {
  for (ULONG size = 16384;; size += size / 4) {
    LocalMemory table(LocalAlloc(LPTR, size));
    const auto code = table ? fill(table.get(), &size) : ULONG{ERROR_NOT_ENOUGH_MEMORY};
    if (code == NO_ERROR) return table;
    if (code != ERROR_INSUFFICIENT_BUFFER && code != ERROR_BUFFER_OVERFLOW) return nullptr;
  }
}

template <class Table, class Row, class Address>
void append_sockets(std::vector<BoundSocket>& sockets, bool udp, Address Row::* address) {
  const ULONG family = sizeof(Address) == sizeof(IN_ADDR) ? AF_INET : AF_INET6;
  const auto memory = read_table([&](void* into, ULONG* size) {
    return udp ? GetExtendedUdpTable(into, size, FALSE, family, UDP_TABLE_OWNER_PID, 0)
               : GetExtendedTcpTable(into, size, FALSE, family, TCP_TABLE_OWNER_PID_LISTENER, 0);
  });
  if (!memory) return;
  const auto* table = static_cast<const Table*>(memory.get());
  for (const auto& row : std::span(&table->table[0], table->dwNumEntries)) {
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(&(row.*address)), sizeof(Address));
    sockets.push_back(
        {.at = {.address = IpAddress::from_bytes(bytes), .port = ntohs(static_cast<u_short>(row.dwLocalPort))},
         .process = row.dwOwningPid});
  }
}

}  // namespace

std::vector<BoundSocket> bound_sockets(bool udp) {
  std::vector<BoundSocket> sockets;
  if (udp) {
    append_sockets<MIB_UDPTABLE_OWNER_PID>(sockets, udp, &MIB_UDPROW_OWNER_PID::dwLocalAddr);
    append_sockets<MIB_UDP6TABLE_OWNER_PID>(sockets, udp, &MIB_UDP6ROW_OWNER_PID::ucLocalAddr);
  } else {
    append_sockets<MIB_TCPTABLE_OWNER_PID>(sockets, udp, &MIB_TCPROW_OWNER_PID::dwLocalAddr);
    append_sockets<MIB_TCP6TABLE_OWNER_PID>(sockets, udp, &MIB_TCP6ROW_OWNER_PID::ucLocalAddr);
  }
  return sockets;
}

std::vector<Adapter> list_adapters() {
  const auto memory = read_table([](void* into, ULONG* size) {
    return GetAdaptersAddresses(AF_INET, GAA_FLAG_SKIP_ANYCAST | GAA_FLAG_SKIP_MULTICAST | GAA_FLAG_SKIP_DNS_SERVER,
                                nullptr, static_cast<IP_ADAPTER_ADDRESSES*>(into), size);
  });
  std::vector<Adapter> adapters;
  for (const auto* each = static_cast<const IP_ADAPTER_ADDRESSES*>(memory.get()); each != nullptr; each = each->Next) {
    if (each->OperStatus != IfOperStatusUp || each->IfType == IF_TYPE_SOFTWARE_LOOPBACK) continue;
    auto& adapter = adapters.emplace_back(narrow(each->FriendlyName), each->IfIndex, each->Mtu);
    for (const auto* own = each->FirstUnicastAddress; own != nullptr; own = own->Next) {
      adapter.networks.push_back(
          {.address = net::SockAddr::endpoint_of(own->Address.lpSockaddr).address, .bits = own->OnLinkPrefixLength});
    }
  }
  return adapters;
}

std::optional<std::uint32_t> adapter_towards(const IpAddress& address) {
  DWORD index = 0;
  if (GetBestInterfaceEx(net::SockAddr({.address = address}).get(), &index) != NO_ERROR) return std::nullopt;
  return index;
}

}  // namespace towline::win32
