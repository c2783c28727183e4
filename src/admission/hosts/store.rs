//! The hosts that the objects of one kind hold on one shard, packed to about 190 bytes for each.
//!
//! The controllers' cache does not serve here. It has one key for each object, while a route has
//! many hosts, and it takes three times the memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    ops::Bound,
    slice,
    sync::Arc,
    time::Duration,
};

use hostmark_webhook::Holder;
use tokio::time::Instant;

/// The most holders that a query for a whole domain returns for each tenant. One is enough to show
/// a conflict, and the others stand in for it if it has just gone.
const PER_TENANT_IN_DOMAIN: usize = 4;

/// A host and its holder, as `host backwards`, `tenant`, `name` and `namespace` with a newline
/// between each two. Read backwards, the hosts of one domain sort next to each other.
type Record = Arc<str>;

#[derive(Default)]
pub struct Store {
    records: BTreeSet<Record>,
    /// The objects, by the hash of their tenant, namespace and name. A hash table would need three
    /// times its size at the moment when it grows.
    objects: BTreeMap<u64, Object>,
    /// When each object that lately left the store did so, by the hash of its uid.
    departed: HashMap<u64, Instant>,
    /// The number of the latest list.
    list: u32,
    hasher: RandomState,
}

struct Object {
    records: Records,
    uid: u64,
    /// The number of the last list that saw the object.
    list: u32,
}

/// The records of one object. Every app has just one, which then needs no list.
enum Records {
    One(Record),
    /// The second box keeps this variant as small as the other.
    Many(Box<Box<[Record]>>),
}

impl Records {
    fn as_slice(&self) -> &[Record] {
        match self {
            Self::One(record) => slice::from_ref(record),
            Self::Many(records) => records,
        }
    }
}

impl Store {
    /// Records that an object has just these hosts. Returns the hosts that it had before.
    pub fn set(&mut self, holder: &Holder, uid: &str, hosts: &[String]) -> Vec<String> {
        let (key, uid) = (self.key(holder), self.hasher.hash_one(uid));
        let old = self.objects.remove(&key);
        let old_records = old.iter().flat_map(|old| old.records.as_slice());
        let old_hosts = old_records.map(|it| backwards(fields(it)[0])).collect();
        if let Some(old) = old {
            self.forget(&old, hosts.is_empty() || old.uid != uid);
        }
        if !hosts.is_empty() {
            let Holder { tenant, namespace, name, .. } = holder;
            // A dot is no namespace's name, and stands for the usual case.
            let namespace = if namespace == tenant { "." } else { namespace };
            let record = |host: &String| {
                format!("{}\n{tenant}\n{name}\n{namespace}", backwards(host)).into()
            };
            let records = match hosts {
                [host] => Records::One(record(host)),
                _ => Records::Many(Box::new(hosts.iter().map(record).collect())),
            };
            self.records.extend(records.as_slice().iter().cloned());
            self.objects.insert(key, Object { records, uid, list: self.list });
        }
        old_hosts
    }

    /// Starts a list. The objects that are not [`set`](Self::set) before it ends are gone.
    pub fn begin_list(&mut self) {
        self.list += 1;
    }

    pub fn end_list(&mut self) {
        let unlisted: Vec<_> =
            self.objects.extract_if(.., |_, object| object.list != self.list).collect();
        for (_, object) in unlisted {
            self.forget(&object, true);
        }
    }

    /// Finds the holders of a host or, if `query` starts with a dot, of the hosts below a domain.
    pub fn holders(&self, query: &str, kind: &str) -> Vec<Holder> {
        let is_domain = query.starts_with('.');
        let start = backwards(query) + if is_domain { "" } else { "\n" };
        let from = (Bound::Included(start.as_str()), Bound::Unbounded);
        let mut per_tenant: HashMap<&str, usize> = HashMap::new();
        let mut holders = Vec::new();
        for record in self.records.range::<str, _>(from).take_while(|it| it.starts_with(&start)) {
            let [_, tenant, name, namespace] = fields(record);
            let count = per_tenant.entry(tenant).or_default();
            *count += 1;
            if !is_domain || *count <= PER_TENANT_IN_DOMAIN {
                let namespace = if namespace == "." { tenant } else { namespace };
                let [tenant, namespace, kind, name] =
                    [tenant, namespace, kind, name].map(str::to_owned);
                holders.push(Holder { tenant, namespace, kind, name });
            }
        }
        holders
    }

    /// Whether the object with this uid is known to have been stored, now or a short while ago.
    pub fn has_seen(&self, holder: &Holder, uid: &str) -> bool {
        let uid = self.hasher.hash_one(uid);
        self.departed.contains_key(&uid)
            || self.objects.get(&self.key(holder)).is_some_and(|it| it.uid == uid)
    }

    /// Forgets the objects that left more than `memory` ago.
    pub fn forget_departed(&mut self, memory: Duration) {
        self.departed.retain(|_, left| left.elapsed() < memory);
    }

    fn key(&self, Holder { tenant, namespace, name, .. }: &Holder) -> u64 {
        self.hasher.hash_one((tenant, namespace, name))
    }

    fn forget(&mut self, object: &Object, has_departed: bool) {
        for record in object.records.as_slice() {
            self.records.remove(record);
        }
        if has_departed {
            self.departed.insert(object.uid, Instant::now());
        }
    }
}

/// Reverses a host. A newline, which no valid host has, must not pass for the end of one.
fn backwards(host: &str) -> String {
    host.chars().rev().map(|c| if c == '\n' { ' ' } else { c }).collect()
}

fn fields(record: &str) -> [&str; 4] {
    let mut fields = record.split('\n');
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(tenant: &str, name: &str) -> Holder {
        Holder {
            tenant: tenant.into(),
            namespace: tenant.into(),
            kind: "K".into(),
            name: name.into(),
        }
    }

    #[test]
    fn it_finds_hosts_and_domains_and_remembers_who_left() {
        let mut store = Store::default();
        let (a, b) =
            (holder("a", "web"), Holder { namespace: String::new(), ..holder("b", "web") });
        store.set(&a, "1", &["shop.io".into(), "*.shop.io".into()]);
        store.set(&b, "2", &["www.shop.io".into(), "myshop.io".into(), "x\nshop.io".into()]);
        assert_eq!(store.holders("shop.io", "K"), slice::from_ref(&a));
        assert_eq!(store.holders(".shop.io", "K"), [a.clone(), b.clone()]);
        assert!(store.has_seen(&a, "1") && !store.has_seen(&a, "3"));

        store.begin_list();
        assert_eq!(store.set(&a, "3", &["new.io".into()]), ["shop.io", "*.shop.io"]);
        store.end_list();
        assert_eq!(store.holders(".io", "K"), slice::from_ref(&a));
        assert!(store.has_seen(&a, "1") && store.has_seen(&b, "2"));
        store.forget_departed(Duration::ZERO);
        assert!(!store.has_seen(&a, "1") && store.has_seen(&a, "3"));
    }
}
