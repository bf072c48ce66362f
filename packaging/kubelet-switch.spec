# The binary is already stripped, so there is no debug information to package.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global units /usr/lib/systemd/system
# This file exists from the first installation until the zypper hook handles a transaction.
%global unguarded /run/kubelet-switch/unguarded

Name:           kubelet-switch
Version:        0.2.0
Release:        %{?build_release}%{!?build_release:1}
Summary:        Switch a node's kubelet without losing the node
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  golang(API) >= 1.26
BuildRequires:  make
%{?fillup_prereq:Requires(post): %{fillup_prereq}}

%description
Lists the installed kubelets, checks one against the cluster's version skew and
the node's own arguments, switches to it, and undoes a switch that fails. Its
hooks guard updates by zypper and transactional-update, and the boot after them.

%package loader
Summary:        The kubelet's loader and unit
Requires:       %{name} = %{version}
Requires:       cri-runtime
Provides:       kubernetes-kubelet-common = %{version}
Conflicts:      kubernetes-kubelet-common

%description loader
Owns /usr/bin/kubelet and kubelet.service in place of kubernetes-kubelet-common.
It never overwrites KUBELET_VER, and never restarts a running kubelet.

%prep
%setup -q

%build
GOFLAGS=-mod=vendor GOPROXY=off GOTOOLCHAIN=local make build %{?stamp}

%install
GOFLAGS=-mod=vendor GOPROXY=off GOTOOLCHAIN=local make install DESTDIR=%{buildroot} %{?stamp}
ln -s kubelet-switch %{buildroot}/usr/bin/kubelet
install -m644 systemd/kubelet.service %{buildroot}%{units}
install -Dm644 systemd/tmpfiles.conf %{buildroot}/usr/lib/tmpfiles.d/kubelet.conf
install -d %{buildroot}%{units}/kubelet.service.d %{buildroot}/usr/sbin
ln -s service %{buildroot}/usr/sbin/rckubelet

%post
%if %{defined fillup_only}
%{fillup_only -n kubelet-switch}
%else
[ -e /etc/sysconfig/kubelet-switch ] || install -Dm644 /usr/share/fillup-templates/sysconfig.kubelet-switch /etc/sysconfig/kubelet-switch
%endif
[ "$1" -gt 1 ] || install -Dm644 /dev/null %{unguarded} || :
# Release 0.2.0 had these units.
[ ! -d /run/systemd/system ] || systemctl -q stop kubelet-switch-notice.timer kubelet-switch-update.path kubelet-switch-verdict.path 2>/dev/null || :
[ ! -d /run/systemd/system ] || { systemctl daemon-reload && systemctl start --no-block kubelet-switch-boot.timer kubelet-switch-boot.path; } || :
[ ! -d /run/systemd/system ] || systemd-tmpfiles --create /usr/lib/tmpfiles.d/kubelet-switch.conf || :

%preun
# If a drop-in makes kubelet.service start kubelet-switch's loader, restore the original unit before removing the package.
[ "$1" -gt 0 ] || [ ! -e /etc/systemd/system/kubelet.service.d/zz-kubelet-switch.conf ] || kubelet-switch uninstall || exit 1
[ "$1" -gt 0 ] || systemctl -q disable --now kubelet-switch-metrics.timer kubelet-switch-boot.timer kubelet-switch-boot.path kubelet-switch-boot.service 2>/dev/null || :

%postun
[ "$1" -gt 0 ] || rm -f /run/motd.d/kubelet-switch /etc/systemd/system/kubelet.service.d/zz-kubelet-switch-loader.conf /etc/kubelet-switch/kubelet /etc/kubelet-switch/choice.json
[ "$1" -gt 0 ] || rmdir /etc/kubelet-switch 2>/dev/null || :
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

# zypper shows the output of a package script, but not the output of a plugin.
%filetriggerin -- /usr/bin/kubelet1.
cat >/dev/null
/usr/bin/kubelet-switch hook rpm || :

# This runs before openSUSE's script overwrites KUBELET_VER, even if rpm is used without zypper.
%filetriggerin -P 1000000 -- /usr/share/fillup-templates/sysconfig.kubelet-kubernetes
cat >/dev/null
/usr/bin/kubelet-switch hook rpm hold || :

%pre loader
%if %{defined service_add_pre}
%service_add_pre kubelet.service
%endif
:

%post loader
%if %{defined service_add_post}
%service_add_post kubelet.service
%endif
if [ -d /run/systemd/system ]; then
    systemd-tmpfiles --create /usr/lib/tmpfiles.d/kubelet.conf || :
    systemctl daemon-reload || :
    # Pod networks and container runtimes need these modules. The kubeadm package loads them only from the next boot on.
    [ "$1" -gt 1 ] || modprobe -qa br_netfilter overlay || :
fi

%posttrans loader
# Removing openSUSE's package has disabled the unit. Normally the zypper hook enables it again, but a hook that was installed
# in this same transaction has not run. In that case, assume that the unit was enabled if the node has joined a cluster.
if rm %{unguarded} 2>/dev/null && [ -e /etc/kubernetes/kubelet.conf ]; then
    systemctl -q enable kubelet.service || :
    [ ! -d /run/systemd/system ] || systemctl start --no-block kubelet.service || :
fi

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
/usr/bin/kubelet-switch
/usr/bin/kubectl-kubelet_switch
%{units}/kubelet-switch-*
%dir %{units}/*.wants
%{units}/*.wants/kubelet-switch-*
/usr/lib/tmpfiles.d/kubelet-switch.conf
%dir /usr/lib/zypp
%dir /usr/lib/zypp/plugins
%dir /usr/lib/zypp/plugins/commit
/usr/lib/zypp/plugins/commit/kubelet-switch
/usr/lib/tukit
/usr/libexec/health-checker
/usr/share/fillup-templates/sysconfig.kubelet-switch
/usr/share/man/man8/kubelet-switch.8
/usr/share/bash-completion
/usr/share/zsh
/usr/share/fish

%files loader
# The kubeadm package owns the installed drop-in, so this copy is only documentation.
%doc systemd/kubelet.service.d/10-kubeadm.conf
/usr/bin/kubelet
/usr/sbin/rckubelet
%{units}/kubelet.service
%dir %{units}/kubelet.service.d
/usr/lib/tmpfiles.d/kubelet.conf

%changelog
