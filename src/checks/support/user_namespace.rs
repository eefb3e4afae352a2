//! A kubelet in a user namespace may ignore what the kernel denies it there.

use crate::checks::unknown::{Unknown, known};
use crate::checks::view::View;
use crate::facts::Fact;

/// The checks that ask this need `Need::UserNamespace`.
pub fn is_tolerated(view: &View) -> Result<bool, Unknown> {
    view.confirm_has_a_kubelet()?;
    let fact = &view.live()?.host.in_user_namespace;
    // Snapshots of earlier builds have the fact only where the gate is named.
    if matches!(fact, Fact::NotRead) || !*known(fact, "whether this is a user namespace")? {
        return Ok(false);
    }
    let settings = view.settings()?;
    view.by_version("whether the kubelet runs in a user namespace", |kubelet| {
        kubelet.tolerates_a_user_namespace(settings)
    })
}
