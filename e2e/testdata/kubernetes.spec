# Packages one kubelet the way openSUSE does. Define the macros minor, patch and build_number, and the file paths program, loader and unit.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w0.ufdio
Name:      kubernetes%{minor}-kubelet
Version:   %{minor}.%{patch}
Release:   %{build_number}
Summary:   A kubelet for tests
License:   Apache-2.0
AutoReqProv: no
Requires:  kubernetes-kubelet-common

%description
A kubelet for tests.

%package common
Summary:   Its loader and unit
AutoReqProv: no
Provides:  kubernetes-kubelet-common = %{version}
Conflicts: kubernetes-kubelet-common

%description common
Its loader and unit.

%install
install -D %{program} %{buildroot}/usr/bin/kubelet%{minor}
# Each release is another build of the same version.
echo %{build_number} >>%{buildroot}/usr/bin/kubelet%{minor}
install -D %{loader} %{buildroot}/usr/bin/kubelet
install -Dm644 %{unit} %{buildroot}/usr/lib/systemd/system/kubelet.service
echo KUBELET_VER=%{minor} | install -Dm644 /dev/stdin %{buildroot}/usr/share/fillup-templates/sysconfig.kubelet-kubernetes%{minor}

%post common
sed -i 's/^KUBELET_VER=.*/KUBELET_VER=%{minor}/' /etc/sysconfig/kubelet
# A test can interrupt the transaction here.
[ ! -e /run/mishap ] || sh /run/mishap

%preun common
[ "$1" -gt 0 ] || systemctl -q disable kubelet
[ "$1" -gt 0 ] || [ ! -d /run/systemd/system ] || systemctl stop kubelet

%postun common
[ ! -d /run/systemd/system ] || systemctl daemon-reload
[ "$1" -eq 0 ] || [ ! -d /run/systemd/system ] || systemctl try-restart kubelet

%files
/usr/bin/kubelet%{minor}

%files common
/usr/bin/kubelet
/usr/lib/systemd/system/kubelet.service
/usr/share/fillup-templates/sysconfig.kubelet-kubernetes%{minor}
