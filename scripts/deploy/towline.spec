# scripts/package fills the build root, and defines towline_version and deploy.
%global __os_install_post %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: towline
Version: %{towline_version}
Release: 1
Summary: Relay for a Kubernetes or Juju controller behind a NAT
License: Apache-2.0
AutoReqProv: no

%description
Exposes a controller's TCP ports on this host, and relays them directly or
through a reverse tunnel.

%files
%dir /etc/towline
/usr/bin/towline
/usr/lib/systemd/system/towline.service
/usr/share/bash-completion/completions/towline
/usr/share/fish/vendor_completions.d/towline.fish
/usr/share/zsh/site-functions/_towline
%doc /usr/share/doc/towline
%doc /usr/share/man/man1/towline.1.gz

# These are the .deb's scripts, with the arguments that dpkg would give them. rpm's is how many versions will be installed.
%post
if [ "$1" -gt 1 ]; then set -- configure earlier; else set -- configure ""; fi
%include %{deploy}/postinst

%preun
if [ "$1" = 0 ]; then set -- remove; else set -- upgrade; fi
%include %{deploy}/prerm
