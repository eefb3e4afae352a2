//! Opening paths in another mount namespace without hanging: safety rule 6.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Pass;
use crate::model::mounts::NamespaceIndex;
use crate::model::path::BytePath;
use crate::os::deadline::{Deadline, Wait};
use crate::os::probe::{Answer, Prober};
use crate::os::{namespace, walk};
use crate::plan::Reason;

/// How long a path counts as safe to look up after a probe has done so.
const ANSWER_LASTS: Duration = Duration::from_secs(1);

/// What probes have shown. A container's root may be served by a FUSE daemon that has stopped.
#[derive(Default)]
pub struct Answers {
    prober: Option<Prober>,
    given: BTreeMap<(NamespaceIndex, BytePath), Deadline>,
    hung: BTreeMap<NamespaceIndex, Reason>,
}

/// The mount namespace that a pass's thread is in. The kernel changes mounts only there.
pub struct Visitor {
    current: Option<NamespaceIndex>,
    own_namespace: OwnedFd,
    own_root: OwnedFd,
}

impl Visitor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            current: Some(NamespaceIndex::OWN),
            own_namespace: File::open(format!("{}/ns/mnt", namespace::own_task()))?.into(),
            own_root: namespace::open_directory("/")?,
        })
    }
}

impl Pass<'_, '_> {
    pub(super) fn enter(&mut self, namespace: NamespaceIndex) -> Result<()> {
        if self.visitor.current == Some(namespace) {
            return Ok(());
        }
        let handle = match namespace {
            NamespaceIndex::OWN => Some(&self.visitor.own_namespace),
            other => self.monitor.namespace(other)?.handle.as_ref(),
        };
        self.visitor.current = None;
        (handle.ok_or_else(|| io::ErrorKind::PermissionDenied.into()))
            .and_then(|handle| namespace::visit(handle, &self.visitor.own_root))
            .context("cannot enter its mount namespace")?;
        self.visitor.current = Some(namespace);
        Ok(())
    }

    /// The outer error says why the path may not be looked up. The inner one is the lookup's own.
    pub(super) fn open_path(
        &mut self,
        namespace: NamespaceIndex,
        path: &BytePath,
    ) -> Result<io::Result<OwnedFd>, Reason> {
        let deadline = self.monitor.deadline.for_wait(Wait::Reply);
        let Some(root) = &self.monitor.namespace(namespace)?.root else {
            return Ok(Err(io::ErrorKind::PermissionDenied.into()));
        };
        if let Some(handle) = walk::cached_under(root, path) {
            return Ok(Ok(handle));
        }
        let Answers { prober, given, hung } = &mut *self.answers;
        let place = (namespace, path.clone());
        if let Some(name) = self.tables.names[namespace.position()]
            && given.get(&place).is_none_or(|answer| answer.has_passed())
        {
            if let Some(reason) = hung.get(&namespace) {
                return Err(reason.clone());
            }
            let subject = format!("mnt:[{}]", name.inode.unwrap_or_default());
            let probe = prober.get_or_insert_with(Prober::new).lookup(&subject, root, path);
            match probe.and_then(|probe| probe.answer(deadline)) {
                Ok(Answer::Given(_)) => given.insert(place, Deadline::after(ANSWER_LASTS)),
                Ok(Answer::Hung) => {
                    let reason = Reason::from(format!(
                        "it would reach {name}, where {path} does not answer"
                    ));
                    hung.insert(namespace, reason.clone());
                    return Err(reason);
                }
                Err(error) => return Err(format!("cannot probe {name}: {error}").into()),
            };
        }
        Ok(walk::path_under(root, path).map_err(Into::into))
    }
}
