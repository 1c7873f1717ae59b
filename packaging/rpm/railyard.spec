# Packs a finished tree; packaging/make-package defines the macros.
Name: railyard
Version: %{railyard_version}
Release: 1
Summary: NCCL network plugin on libfabric
License: %{railyard_license}
# Or it would claim to provide libnccl-net.so.
AutoProv: no
%global __requires_exclude ^(libnccl|libfabric|/)
%{railyard_fabric}

# The files are stripped already, perhaps for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# What RHEL 8 and SLES 15 both unpack.
%global _binary_payload w6.xzdio

%description
Railyard carries the traffic of NCCL between hosts over libfabric, on several
rails at once. The railyard program checks a host, watches running jobs and
measures the network.

Installing it changes no job. To use it, run: eval "$(railyard env)"

%install
cp -a "%{railyard_tree}/usr" "%{buildroot}"

%files
/usr/bin/railyard
/usr/lib64/*
/usr/share/bash-completion/completions/railyard
%doc /usr/share/doc/railyard
/usr/share/man/man?/*
