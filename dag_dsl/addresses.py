"""Which addresses a request is never sent to by default."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

#: Cloud metadata services, which hand out the machine's credentials, that are not link-local.
_METADATA = frozenset(
    ip_address(address)
    for address in (
        "100.100.100.200",  # Alibaba Cloud
        "168.63.129.16",  # Azure
        "192.0.0.192",  # Oracle Cloud
        "fd00:ec2::254",  # AWS
        "fd00:ec2::23",  # AWS, for pods
        "fd20:ce::254",  # Google Cloud
    )
)
#: IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible, translated and NAT64.
_CARRIERS = tuple(
    ip_network(block)
    for block in ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")
)


def is_refused(address: str) -> bool:
    """Takes an address in any spelling that the system would. Anything else is refused."""
    try:
        ip: IPv4Address | IPv6Address = (
            IPv6Address(address.partition("%")[0])
            if ":" in address
            else IPv4Address(socket.inet_aton(address))
        )
    except (OSError, ValueError):
        return True
    meanings = [ip]
    if isinstance(ip, IPv6Address):
        if any(ip in block for block in _CARRIERS):
            meanings.append(IPv4Address(ip.packed[-4:]))
        if ip.sixtofour:
            meanings.append(ip.sixtofour)
    return any(each.is_link_local or each in _METADATA for each in meanings)
