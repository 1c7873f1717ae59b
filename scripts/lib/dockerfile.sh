# shellcheck shell=bash
# Runs the steps of a Dockerfile in chroots, for machines with no Docker engine. It knows only the
# forms that packaging/Dockerfile uses, and starts every stage from the same bare root.

# inside ROOT SHELL_COMMAND: after the root's ENV and WORKDIR lines. Its mounts and processes end with it.
inside() {
	touch "$1/.image"
	unshare --pid --fork --kill-child --mount-proc="$1/proc" chroot "$1" \
		env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive \
		${http_proxy:+"http_proxy=$http_proxy"} sh -c ". /.image && { $2; }"
}

# run_dockerfile FILE CONTEXT BARE_ROOT FOLDER: the stages become FOLDER/0, FOLDER/1 and so on.
run_dockerfile() {
	local instruction rest stage='' count=0 words
	local -A stages=()
	mkdir -p "$4"
	# shellcheck disable=SC2162 # A backslash continues a line there too.
	while read -u 3 instruction rest; do
		read -ra words <<<"$rest"
		case $instruction in
		'' | '#'* | ARG) ;;
		FROM)
			stage=$4/$((count++))
			stages[${words[2]:-last}]=$stage
			cp -a "$3" "$stage"
			;;
		RUN) inside "$stage" "$rest" ;;
		ENV) echo "export $rest" >>"$stage/.image" ;;
		WORKDIR) mkdir -p "$stage$rest" && echo "cd $rest" >>"$stage/.image" ;;
		COPY)
			if [[ ${words[0]} == --from=*/* ]]; then # That image's program; this machine's stands in.
				cp "$(command -v "${words[1]##*/}")" "$stage${words[2]}"
			elif [[ $rest == --from=* ]]; then
				cp -aT "${stages[${words[0]#*=}]}${words[1]}" "$stage${words[2]}"
			else
				cp -aT "$2/${words[0]}" "$stage${words[1]}"
			fi
			;;
		*) false ;;
		esac || { echo "failed at: $instruction $rest" && return 1; }
	done 3<"$1"
}
