//! Which addresses Stint may connect to for someone else: a sandbox's traffic, or a key's webhook.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// From IANA's registry of special-purpose addresses.
const SPECIAL_V4: [Ipv4Net; 16] = [
    v4([0, 0, 0, 0], 8),        // this network
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's platform address, which is public in form only
    v4([169, 254, 0, 0], 16),   // link-local, where clouds serve metadata
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 4),      // multicast
    v4([240, 0, 0, 0], 4),      // reserved, and broadcast
];

/// Loopback, link-local, unique-local, multicast and unassigned addresses all lie outside it.
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, Teredo among them
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];
/// A translator forwards these to the IPv4 address in their last 32 bits.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// True of an address on the internet at large. One that wraps an IPv4 address is judged as that.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !SPECIAL_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public(IpAddr::from([a, b, c, d]))
        }
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address) && !SPECIAL_V6.iter().any(|range| range.contains(&address))
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an address or a range. Write it like 10.1.2.3, 10.1.0.0/16 or fd00::/64.")]
pub struct BadRange(String);

/// The public addresses, and the ranges that the operator has opened besides.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reachable {
    opened: Vec<IpNet>,
}

impl Reachable {
    /// Each entry is an address or a CIDR range. Blank ones are passed over.
    pub fn parse<S: AsRef<str>>(ranges: impl IntoIterator<Item = S>) -> Result<Self, BadRange> {
        let mut opened = Vec::new();
        for range in ranges {
            let range = range.as_ref().trim();
            if !range.is_empty() {
                let parsed = range.parse().or_else(|_| range.parse::<IpAddr>().map(IpNet::from));
                opened.push(parsed.map_err(|_| BadRange(range.to_owned()))?);
            }
        }
        Ok(Self { opened })
    }

    pub fn permits(&self, address: IpAddr) -> bool {
        is_public(address) || self.opens(address)
    }

    /// True only within the operator's own ranges.
    pub fn opens(&self, address: IpAddr) -> bool {
        self.opened.iter().any(|range| range.contains(&address.to_canonical()))
    }
}

impl std::str::FromStr for Reachable {
    type Err = BadRange;

    /// From a list with commas.
    fn from_str(list: &str) -> Result<Self, BadRange> {
        Self::parse(list.split(','))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn special_addresses_are_not_public_and_their_neighbours_are() {
        let special = "0.0.0.0 10.255.255.255 100.64.0.0 100.100.100.200 127.0.0.1 168.63.129.16 169.254.169.254 \
            172.31.255.255 192.0.0.192 192.168.0.1 198.19.0.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 \
            ::8.8.8.8 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:7f00:1:: \
            fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.0.0.0 11.0.0.0 100.63.255.255 100.128.0.0 169.255.0.0 172.15.255.255 172.32.0.0 \
            198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::b00:1 2001:200::1 2600::1";
        for (list, expected) in [(special, false), (public, true)] {
            for address in list.split_whitespace() {
                assert_eq!(is_public(ip(address)), expected, "{address}");
            }
        }
    }

    #[test]
    fn the_operator_opens_only_the_ranges_named() {
        let reachable: Reachable = " 10.1.0.0/16, 127.0.0.1,fd00::/64,".parse().unwrap();
        for address in ["10.1.2.3", "::ffff:10.1.2.3", "127.0.0.1", "fd00::9"] {
            assert!(
                reachable.permits(ip(address)) && !Reachable::default().permits(ip(address)),
                "{address}"
            );
        }
        assert!(!reachable.permits(ip("10.2.0.0")) && !reachable.permits(ip("127.0.0.2")));
        assert!(reachable.permits(ip("11.0.0.1")) && !reachable.opens(ip("11.0.0.1")));
        assert_eq!("10.0.0.0/33".parse::<Reachable>(), Err(BadRange("10.0.0.0/33".into())));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_ipv6_wrapping_makes_an_address_public(bits: u32) {
            let inner = Ipv4Addr::from_bits(bits);
            let bits = u128::from(bits);
            let nat64 = Ipv6Addr::from_bits(NAT64.addr().to_bits() | bits);
            let six_to_four = Ipv6Addr::from_bits(0x2002 << 112 | bits << 80);
            for wrapped in [inner.to_ipv6_mapped(), inner.to_ipv6_compatible(), nat64, six_to_four] {
                prop_assert!(is_public(inner.into()) || !is_public(wrapped.into()));
            }
        }
    }
}
