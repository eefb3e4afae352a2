# Packs the tree that `make rpm` lays out.

# What CentOS 7's rpm 4.11 can read: the v4 format, gzip and SHA-256.
%global _rpmformat 4
%global _binary_payload w9.gzdio
%global _binary_filedigest_algorithm 8

# Nothing of the building host or the hour gets in.
%global _buildhost reproducible
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

# The binary is stripped already, and may be for another machine.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name:      kubelet-guard
Version:   %{guard_version}
Release:   %{guard_release}
Summary:   Repairs the cgroup and mount faults that stop a kubelet
License:   Apache-2.0
Group:     System/Base
Packager:  %{guard_maintainer}
AutoReq:   no
Requires(pre,post,preun,postun): coreutils grep sed

%description
%include %{_sourcedir}/description

%install
cp -a %{_sourcedir}/root/. %{buildroot}

%pre -f %{_sourcedir}/before-install

%post -f %{_sourcedir}/after-install

%preun -f %{_sourcedir}/before-remove

%postun -f %{_sourcedir}/after-remove

%files
%defattr(-,root,root,-)
%dir /etc/kubelet-guard.d
%config(noreplace) /etc/sysconfig/kubelet-guard
/usr/bin/kubelet-guard
/usr/lib/kubelet-guard
%dir /usr/lib/systemd/system/*.service.d
# An upgrade gives an unchanged unit its old time back.
%verify(not mtime) /usr/lib/systemd/system/*.service.d/zz-kubelet-guard.conf
%verify(not mtime) /usr/lib/systemd/system/kubelet-guard.service
%verify(not mtime) /usr/lib/systemd/system/kubelet-guard.timer
%verify(not mtime) /usr/lib/systemd/system/kubelet-guard-watch.service
/usr/share/kubelet-guard
/usr/share/bash-completion/completions/kubelet-guard
/usr/share/fish/vendor_completions.d/kubelet-guard.fish
/usr/share/zsh/site-functions/_kubelet-guard
%doc /usr/share/man/man8/kubelet-guard.8.gz
%dir /usr/share/licenses/kubelet-guard
%license /usr/share/licenses/kubelet-guard/LICENSE

%changelog
* %{guard_date} %{guard_maintainer} - %{version}-%{release}
- Package version %{version}.
