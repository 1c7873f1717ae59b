# What scripts/bench-nccl makes of the JSON of `railyard bench nccl`.

def small: . <= 128 * 1024;
def medium: . >= 256 * 1024 and . <= 2 * 1048576;
def large: . >= 16 * 1048576;

def size_text:
	if . >= 1048576 and . % 1048576 == 0 then "\(. / 1048576) MiB"
	elif . >= 1024 and . % 1024 == 0 then "\(. / 1024) KiB"
	else "\(.) B" end;

def places($count):
	(. * pow(10; $count) | round | tostring) as $digits
	| ([range($count + 1 - ($digits | length)) | "0"] | add) + $digits
	| if $count > 0 then .[:-$count] + "." + .[-$count:] else . end;
def figure: if . >= 100 then places(0) elif . >= 10 then places(1) else places(2) end;

def as_text: gsub("[^ -~]"; "?") | gsub("[|'`<*]"; "?");
def row: "| \(join(" | ")) |";
def table($headings; rows): ($headings | row), "|\($headings | map("---|") | add)", (rows | row);

# The settings that a sweep found best: two for large sizes, and one each for the others.
def winners:
	def best(band; $count):
		[.networks[] | [([.results[] | select(.size | band) | .time_us | log] | add), .label]]
		| map(select(.[0] != null)) | sort | .[:$count][][1];
	[best(large; 2), best(medium; 1), best(small; 1)] | unique[] | ltrimstr("socket-");

# For each pattern and size, an array of every network's result.
def cases:
	[.networks[] | .label as $name | .results[] | . + {name: $name}] | group_by([.pattern, .size])[];

def named($name): map(select(.name == $name))[0];
def fastest(condition): map(select(.name | condition)) | min_by(.time_us);
def best_socket: fastest(startswith("socket"));

# Railyard beside default Socket, for each case of a part.
def cells:
	.part as $part | cases | named("railyard") as $ours | named("socket") as $socket
	| select($ours and $socket)
	| {$part, pattern: $ours.pattern, size: $ours.size, gain: ($socket.time_us / $ours.time_us),
		cpu: ($ours.cpu_s_per_gb / $socket.cpu_s_per_gb)};

def is_fast: .gain >= 0.97;
def is_thrifty: .cpu <= if .part == "shaped" then 1.1 elif .gain < 1.2 then 1.2 else 2 end;
def bold_unless($is_met): if $is_met then . else "**\(.)**" end;
def cell_text:
	is_fast as $fast | is_thrifty as $thrifty
	| "\(.gain | places(2) | bold_unless($fast)) (\(.cpu | places(1) | bold_unless($thrifty)))";

def cells_table($heading):
	select(length > 0) | (map(.size) | unique) as $sizes
	| "", table([$heading, "Pattern"] + ($sizes | map(size_text));
		. as $all | .[] | select(.size == $sizes[0]) | . as {$part, $pattern}
		| [($part | sub("x"; ", ")), ($pattern | as_text)]
		+ [$all[] | select(.part == $part and .pattern == $pattern) | cell_text]);

def verdict($is_met): if $is_met then "met" else "**missed**" end;
def at_least($what; $target): [$what, "\(places(2))×", "≥ \($target)×", verdict(. >= $target)];
def all_of($what; condition):
	(map(select(condition)) | length) as $count
	| [$what, "\($count) of \(length)", "all", verdict($count == length)];

def grid_rows:
	select(length > 0)
	| all_of("Cells at 0.97× or more"; is_fast),
	(map(.gain) | ["Best cell", "\(max | places(2))×", "", ""],
		(map(log) | add / length | exp | at_least("Geometric mean"; 1.4)),
		(min | at_least("Worst cell"; 0.97))),
	all_of("Cells within 2× the CPU, or 1.2× below a speed-up of 1.2"; is_thrifty);

def peers_rows:
	cases | select(.[0].size == 128 * 1048576)
	| def gain($ours; $theirs): select($ours and $theirs) | $theirs.time_us / $ours.time_us;
	(gain(named("railyard"); named("socket")) | at_least("128 MiB, against Socket"; 3)),
	(gain(named("railyard+tuner"); best_socket)
		| at_least("128 MiB with the tuner, against the best Socket"; 1.3));

def shaped_rows:
	select(length > 0)
	| all_of("Shaped cells at 0.97× or more"; is_fast),
	all_of("Shaped cells within 1.1× the CPU"; is_thrifty);

# A column for each network that finished.
def times_table:
	[.networks[] | select(.error == null) | .label] as $names
	| "", "All-reduce on 2 ranks, in µs (CPU s per GB). A tuned Socket is `socket-THREADSxSOCKETS[xCHANNELS]`.",
	"", table(["Size"] + ($names | map(as_text));
		cases | [.[0].size | size_text]
		+ [named($names[]) | "\(.time_us | figure) (\(.cpu_s_per_gb | figure))"]);

def report:
	[inputs | . + {part: (input_filename | sub(".*/"; "") | rtrimstr(".json"))}]
	| [.[] | select(.part | test("^[0-9]")) | cells] as $grid
	| [.[] | select(.part == "shaped") | cells] as $shaped
	| (.[0] | "NCCL \(.nccl_version), \(.gpu); medians of \(.runs) interleaved runs." | as_text),
	"A cell is the speed-up over default Socket (and CPU per byte over Socket's).",
	($grid | cells_table("Ranks, cores")), ($shaped | cells_table("Link")),
	(.[] | select(.part == "peers") | times_table),
	"", table(["Figure", "Railyard", "Target", ""];
		($grid | grid_rows), (.[] | select(.part == "peers") | peers_rows), ($shaped | shaped_rows)),
	(.[].networks[] | select(.error) | "", "FAILED: \("\(.label): \(.error)" | as_text)");
