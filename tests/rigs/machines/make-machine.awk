# See make-machine. Each NUMA node gets one CPU, of its own number.
function begin(type, attributes) {
	printf "%" 2 * ++open "s<object type=\"%s\" %s>\n", "", type, attributes
}
function finish(level) {
	while (open > level)
		printf "%" 2 * open-- "s</object>\n", ""
}
function info(name, value) {
	if (value != "")
		printf "%" 2 * open + 2 "s<info name=\"%s\" value=\"%s\"/>\n", "", name, value
}
function place(type, number, mask,    names, i, text) {
	split("cpuset complete_cpuset nodeset complete_nodeset" \
	      (version == 1 ? " online_cpuset allowed_cpuset allowed_nodeset" : ""), names, " ")
	for (i = 1; i in names; i++)
		text = text sprintf(" %s=\"0x%08x\"", names[i], mask)
	begin(type, "os_index=\"" number "\"" text)
}
function nodes_below(line,    at, mask) {
	for (at = line + 1; at <= count && depth[at] > depth[line]; at++)
		if (kind[at] == "node")
			mask += 2 ^ value[at]
	return mask
}
# hwloc 1 hangs what is local below its NUMA node. hwloc 2 hangs both below a group.
function node(number) {
	if (version == 2)
		place("Group", number, 2 ^ number)
	place("NUMANode", number, 2 ^ number)
	if (version == 2)
		finish(open - 1)
	place("PU", number, 2 ^ number)
	finish(open - 1)
}
function option(line, name, otherwise) {
	return (line, name) in options ? options[line, name] : otherwise
}
function pci(line, address, class, ids,    link) {
	split(option(line, "link", "gen4x16"), link, /gen|x/)
	return sprintf("pci_busid=\"%s\" pci_type=\"%s [%s] [0000:0000] 00\" pci_link_speed=\"%f\"",
		       address, class, ids, link[3] * (link[2] < 3 ? link[2] / 4 : 2 ^ link[2] / 8.125))
}
function bridge(line, address, first_bus) {
	begin("Bridge", "bridge_type=\"1-1\" depth=\"1\" bridge_pci=\"" substr(address, 1, 5) "[" \
	      first_bus "-" first_bus "]\" " pci(line, address, "0604", "10b5:8796"))
}
function next_bus(address,    digits) {
	digits = "0123456789abcdef"
	return sprintf("%02x", 16 * index(digits, substr(address, 6, 1)) - 16 + \
		       index(digits, substr(address, 7, 1)))
}
function system_device(name, type, guid) {
	if (name == "")
		return
	begin("OSDev", "name=\"" name "\" osdev_type=\"" type "\"")
	info("NodeGUID", guid)
	finish(open - 1)
}
function pci_function(line,    gpu) {
	gpu = kind[line] == "gpu"
	begin("PCIDev", pci(line, value[line], option(line, "class", gpu ? "0302" : "0200"),
			    option(line, "ids", gpu ? "10de:20b0" : "15b3:101b")))
	info("PCIDevice", option(line, "title"))
	system_device(option(line, "net"), 2)
	system_device(option(line, "rdma"), 3, option(line, "guid"))
}
function pci_part(line, level,    card) {
	card = substr(value[line], 1, 10)
	if (port_bus[level] != "" && card == last_card) {
		finish(inside[level] + 1)
	} else {
		finish(inside[level])
		if (port_bus[level] != "")
			bridge(line, sprintf("%s:%02x.0", port_bus[level], ++ports[level]), substr(card, 6, 2))
	}
	last_card = card
	if (kind[line] == "switch") {
		bridge(line, value[line], next_bus(card))
		port_bus[level + 1] = option(line, "flat") ? "" : substr(card, 1, 5) next_bus(card)
	} else {
		pci_function(line)
	}
}
function part(line,    level, bus) {
	level = depth[line]
	if (kind[line] ~ /^(socket|node|bus)$/)
		finish(inside[level])
	if (kind[line] == "socket") {
		place(version == 1 ? "Socket" : "Package", value[line], nodes_below(line))
	} else if (kind[line] == "node") {
		node(value[line])
	} else if (kind[line] == "bus") {
		bus = substr(value[line], 6)
		begin("Bridge", "bridge_type=\"0-1\" depth=\"0\" bridge_pci=\"" \
		      substr(value[line], 1, 5) "[" bus "-" bus "]\"")
		port_bus[level + 1] = option(line, "flat") ? "" : value[line]
	} else {
		pci_part(line, level)
	}
	inside[level + 1] = open
	ports[level + 1] = 0
}

NF && $1 !~ /^#/ {
	kind[++count] = $1
	value[count] = $2
	depth[count] = (match($0, /[^ ]/) + 1) / 2
	for (i = 3; i <= NF; i++) {
		if ((equals = index($i, "=")))
			options[count, substr($i, 1, equals - 1)] = substr($i, equals + 1)
		else
			options[count, $i ~ /^gen/ ? "link" : $i ~ /:/ ? "ids" : $i] = $i
	}
}
END {
	print "<?xml version=\"1.0\" encoding=\"UTF-8\"?>"
	print "<!DOCTYPE topology SYSTEM \"hwloc" (version == 1 ? "" : 2) ".dtd\">"
	print version == 1 ? "<topology>" : "<topology version=\"2.0\">"
	place("Machine", 0, nodes_below(0))
	inside[1] = open
	for (line = 1; line <= count; line++)
		part(line)
	finish(0)
	print "</topology>"
}
