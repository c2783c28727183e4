//! Kubernetes' IP addresses and CIDR ranges. The standard library parses addresses as Go does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cel::{
    DeclarationError, Env,
    common::{
        types::{Kind, Type},
        value::Val,
    },
};

use crate::{
    kinds::rules::{
        call::{
            Argument, Call, Fault, Outcome, Overload, boolean, failed, function, int, method,
            native, string,
        },
        opaque::Native,
    },
    wire::refusal::quoted,
};

pub const OVERLOADS: &[Overload] = &[
    function("ip", |call, _| Ok(native(parse_ip(call.only()?)?))),
    function("isIP", |call, _| Ok(boolean(parse_ip(call.only()?).is_ok()))),
    function("ip.isCanonical", |call, _| {
        let text = call.only()?;
        Ok(boolean(parse_ip(text)?.to_string() == text))
    }),
    function("string", |call, _| Ok(string(call.only::<&IpAddr>()?.to_string()))),
    method("family", |call, _| Ok(int(if call.only::<&IpAddr>()?.is_ipv4() { 4 } else { 6 }))),
    method("isUnspecified", |call, _| test(call, |ip| ip.is_unspecified())),
    method("isLoopback", |call, _| test(call, |ip| ip.is_loopback())),
    method("isLinkLocalMulticast", |call, _| test(call, is_link_local_multicast)),
    method("isLinkLocalUnicast", |call, _| test(call, is_link_local_unicast)),
    method("isGlobalUnicast", |call, _| test(call, is_global_unicast)),
    function("cidr", |call, _| Ok(native(parse_cidr(call.only()?)?))),
    function("isCIDR", |call, _| Ok(boolean(parse_cidr(call.only()?).is_ok()))),
    function("string", |call, _| {
        let Cidr { address, length } = call.only::<&Cidr>()?;
        Ok(string(format!("{address}/{length}")))
    }),
    method("ip", |call, _| Ok(native(call.only::<&Cidr>()?.address))),
    method("prefixLength", |call, _| Ok(int(call.only::<&Cidr>()?.length.into()))),
    method("masked", |call, _| Ok(native(call.only::<&Cidr>()?.masked()))),
    method("containsIP", |call, _| {
        let (range, address): (&Cidr, _) = call.read()?;
        Ok(boolean(range.contains(given_or_parsed(address, parse_ip)?)))
    }),
    method("containsCIDR", |call, _| {
        let (outer, inner): (&Cidr, _) = call.read()?;
        let inner = given_or_parsed(inner, parse_cidr)?;
        Ok(boolean(outer.length <= inner.length && outer.contains(inner.address)))
    }),
];

/// Lets rules name the two types, as in `type(x) == net.IP`.
pub fn add_types(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_type(IpAddr::TYPE.to_owned())?;
    env.add_type(Cidr::TYPE.to_owned())
}

impl Native for IpAddr {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "net.IP");

    fn equals(&self, other: &Self) -> bool {
        self == other
    }
}

/// A range, whose address may have bits set beyond the prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cidr {
    address: IpAddr,
    length: u32,
}

impl Native for Cidr {
    const TYPE: &'static Type = &Type::simple_type(Kind::Opaque, "net.CIDR");

    fn equals(&self, other: &Self) -> bool {
        self == other
    }
}

impl Cidr {
    fn masked(self) -> Self {
        let address = match self.address {
            IpAddr::V4(ip) => (ip & !Ipv4Addr::from(u32::MAX.unbounded_shr(self.length))).into(),
            IpAddr::V6(ip) => (ip & !Ipv6Addr::from(u128::MAX.unbounded_shr(self.length))).into(),
        };
        Self { address, ..self }
    }

    fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.masked() == self.masked()
    }
}

fn parse_ip(text: &str) -> Result<IpAddr, Fault> {
    match text.parse() {
        Ok(IpAddr::V6(ip)) if ip.to_ipv4_mapped().is_some() => {
            Err(failed(format!("an IPv4-mapped address is not allowed: {}", quoted(text))))
        }
        Ok(ip) => Ok(ip),
        Err(_) => Err(failed(format!("not an IP address: {}", quoted(text)))),
    }
}

fn parse_cidr(text: &str) -> Result<Cidr, Fault> {
    let invalid = || failed(format!("not a CIDR range: {}", quoted(text)));
    let (address, digits) = text.split_once('/').ok_or_else(invalid)?;
    let address = parse_ip(address)?;
    let most = if address.is_ipv4() { 32 } else { 128 };
    // The length may have no sign and no leading zero.
    let length = digits.parse().ok().filter(|it: &u32| *it <= most && it.to_string() == digits);
    Ok(Cidr { address, length: length.ok_or_else(invalid)? })
}

/// Reads an argument that may also be given as a string.
fn given_or_parsed<T: Native + Copy>(
    value: &dyn Val,
    parse: fn(&str) -> Result<T, Fault>,
) -> Result<T, Fault> {
    match <&str>::of(value) {
        Some(text) => parse(text),
        None => <&T>::of(value).copied().ok_or(Fault::WrongTypes),
    }
}

fn test<'b, 'v>(call: &Call<'b, 'v>, holds: fn(IpAddr) -> bool) -> Outcome<'b, 'v> {
    Ok(boolean(holds(*call.only::<&IpAddr>()?)))
}

fn is_link_local_multicast(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => matches!(ip.octets(), [224, 0, 0, _]),
        IpAddr::V6(ip) => ip.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

fn is_global_unicast(ip: IpAddr) -> bool {
    let is_special = ip.is_unspecified() || ip.is_loopback() || ip == Ipv4Addr::BROADCAST;
    !is_special && !ip.is_multicast() && !is_link_local_unicast(ip)
}
