//! One write of an app object, with all that is known about it.

use crate::{
    Admission, Tenancy,
    instance::Instance,
    kinds::Kind,
    refusal::{Reason, Refusal},
    request::Request,
};

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub config: &'a Admission,
    pub kind: &'a Kind,
    pub request: &'a Request<'a>,
    pub new: &'a Instance<'a>,
    /// The stored object, on UPDATE.
    pub old: Option<&'a Instance<'a>>,
}

impl<'a> Case<'a> {
    /// The same write with another object in place of the one that was sent.
    pub fn with(self, new: &'a Instance<'a>) -> Self {
        Self { new, ..self }
    }

    /// The stored object, if this is an update that leaves its `spec` alone.
    pub fn old_with_same_spec(self) -> Option<&'a Instance<'a>> {
        self.old.filter(|old| old.spec == self.new.spec)
    }

    /// Only the stored object is asked: a client may omit the timestamp, or forge it.
    pub fn terminating(self) -> bool {
        self.old.is_some_and(|old| old.terminating)
    }

    pub fn tenant(self) -> Result<&'a str, Refusal> {
        match self.config.tenancy {
            Tenancy::Namespace => Some(&*self.request.namespace).filter(|name| !name.is_empty()).ok_or_else(|| {
                let text = "is empty, and with `tenancy: namespace` the namespace is the tenant; \
                            make the kind namespaced, or change `tenancy` in hostmark's config";
                Reason::NoTenant.at("metadata.namespace", text)
            }),
            // kcp sets the annotation on a new object and on a stored one. On the object that an
            // update sends, it is whatever the client wrote.
            Tenancy::Kcp => self.old.unwrap_or(self.new).kcp_cluster.as_deref().ok_or_else(|| {
                let text = "is missing, and with `tenancy: kcp` it names the tenant; register the \
                            webhook in kcp only, or change `tenancy` in hostmark's config";
                Reason::NoTenant.at(format!("metadata.annotations[{}]", Tenancy::KCP_CLUSTER), text)
            }),
        }
    }
}
