# Declares to rpm that the guest has a shell and a container runtime, because rpm does not see Debian's packages.
Name:     base-system
Version:  1
Release:  1
Summary:  The guest's own programs
License:  Apache-2.0
Provides: /bin/sh
Provides: cri-runtime

%description
The guest's own programs.

%files
