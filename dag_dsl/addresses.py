"""Which addresses a request is never sent to by default."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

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


class RefusedAddressError(OSError):
    """An OSError, so that the host's other addresses are still tried."""


def checked_socket(info: tuple[Any, ...]) -> socket.socket:
    """This sees the very address to be dialled, so a name can't change after it is checked."""
    family, kind, protocol, _, address = info
    if is_refused(address[0]):
        raise RefusedAddressError("The address is refused.")
    return socket.socket(family, kind, protocol)
