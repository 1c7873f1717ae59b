# shellcheck shell=bash
# Sourced after build.sh: takes files from Debian's archive into a folder, installing nothing and
# leaving the machine's own lists of packages alone.

# The one that this machine uses, unless DEBIAN_MIRROR names another.
debian_mirror() {
	# shellcheck disable=SC2016 # for apt
	local query=(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian') mirror=${DEBIAN_MIRROR:-}
	[[ $mirror ]] || mirror=$("${query[@]}" | head -n 1)
	[[ $mirror ]] || mirror=$(apt_get update && "${query[@]}" | head -n 1)
	[[ $mirror ]] || die "apt knows no mirror of Debian here; set DEBIAN_MIRROR to the URL of one"
	echo "$mirror"
}

# private_apt FOLDER ARGUMENT...
private_apt() {
	apt-get -qq -o Dir::Etc::SourceList="$1/sources.list" -o Dir::Etc::SourceParts=- \
		-o Dir::Etc::PreferencesParts=- -o Dir::State="$1" -o Dir::State::Status="$1/status" \
		-o Dir::Cache="$1" -o Acquire::Retries=3 -o Acquire::Languages=none \
		-o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# open_debian FOLDER deb|deb-src SUITE [APT_OPTION]...: FOLDER is absolute.
open_debian() {
	local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
	mirror=$(debian_mirror) || exit
	mkdir -p "$1"/{lists,archives}/partial && touch "$1/status"
	echo "$2 [signed-by=$keyring] $mirror $3 main" >"$1/sources.list"
	logged "$1/update.log" private_apt "$1" "${@:4}" --error-on=any update
}

# debian_sources FOLDER SUITE PACKAGE...: each ends up patched in FOLDER/PACKAGE.
debian_sources() {
	local package
	open_debian "$1/apt" deb-src "$2"
	(cd "$1/apt" && logged source.log private_apt "$1/apt" source --download-only --only-source "${@:3}") ||
		exit
	for package in "${@:3}"; do
		logged "$1/apt/unpack.log" dpkg-source --no-copy -x "$1/apt/${package}_"*.dsc "$1/$package"
	done
}

# debian_root FOLDER SUITE ARCHITECTURE PACKAGE...: unpacks those, and all that they depend on, in
# FOLDER/root.
debian_root() {
	local options=(-o "APT::Architecture=$3" -o "APT::Architectures=$3") deb
	open_debian "$1/apt" deb "$2" "${options[@]}"
	logged "$1/apt/download.log" private_apt "$1/apt" "${options[@]}" install -y --download-only \
		--no-install-recommends "${@:4}"
	for deb in "$1"/apt/archives/*.deb; do
		dpkg-deb -x "$deb" "$1/root" || die "cannot unpack $deb"
	done
}
