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

# For one case: [the peer's description, its result, the speed-up that is wanted].
def targets:
	.[0] as {$pattern, $size}
	| ["default Socket", named("socket")] as $socket
	| if $pattern != "all-reduce" then select($size | large) | $socket + [2]
	elif $size | large then
		$socket + [3], ["aws-ofi-nccl", named("aws-ofi-nccl"), 2.5],
		(best_socket | ["best Socket (\(.name | values | as_text))", ., 1.5])
	elif $size | medium then $socket + [1.4]
	elif $size | small then
		fastest(startswith("railyard") | not) | ["fastest peer (\(.name | values | as_text))", ., null]
	else empty end;

def verdict($is_met): if $is_met then "met" else "**missed**" end;
def work($ranks): "\(.pattern | (.[:1] | ascii_upcase) + .[1:]), \($ranks) ranks";

def target_rows:
	.ranks as $ranks | cases | named("railyard") as $ours | select($ours)
	| targets as [$against, $peer, $wanted]
	| [($ours | work($ranks)), ($ours.size | size_text), $against]
	+ if $peer == null then ["not measured", "≥ \($wanted // "")×", "", ""]
	else ($peer.time_us / $ours.time_us) as $gain
		| if $wanted then ["\($gain | places(2))×", "≥ \($wanted)×", verdict($gain >= $wanted)]
		else ["\(1 / $gain | places(2))× its time", "≤ 1.1×", verdict(1 / $gain <= 1.1)] end
		+ ["\($ours.cpu_s_per_gb | figure) : \($peer.cpu_s_per_gb | figure)"]
	end;

def workers_row:
	def workers($pattern):
		.[] | select(.ranks == 2) | .networks[]
		| select(.label == "railyard" and .results[0].pattern == $pattern) | .workers;
	workers("overlap") as $many | workers("all-reduce") as $one
	| ["Overlap, 2 ranks", "", "one communicator", "\($many) workers", "≤ \($one)",
		verdict($many <= $one), ""];

# A column for each network that finished.
def figures_table:
	.ranks as $ranks | [.networks[] | select(.error == null) | .label] as $names
	| table(["Work", "Size"] + ($names | map(as_text));
		cases | [(.[0] | work($ranks)), (.[0].size | size_text)] + [
			named($names[]) | [.time_us, .bus_gb_per_s, .cpu_s_per_gb] | map(figure) | join(" / ")
		]);

def report:
	(.[0] | "NCCL \(.nccl_version), \(.gpu); medians of \(.runs) interleaved runs." | as_text), "",
	table(["Work", "Size", "Against", "Railyard", "Target", "", "CPU s/GB, ours : theirs"];
		(.[] | target_rows), workers_row),
	"", "Each cell below is µs / bus GB/s / CPU s per GB. A tuned Socket is named",
	"`socket-THREADSxSOCKETS[xCHANNELS]`.",
	(.[] | "", figures_table),
	(.[].networks[] | select(.error) | "", "FAILED: \("\(.label): \(.error)" | as_text)");

# A gnuplot program.
def plot:
	[cases] as $cases
	| [
		["Railyard", "#d1495b", 3, 7, ($cases | map(named("railyard")))],
		["Railyard with its tuner, 4 channels", "#8e2c3a", 2, 6, ($cases | map(named("railyard+tuner")))],
		["NCCL Socket, best settings for each size", "#00798c", 2, 9, ($cases | map(best_socket))],
		["NCCL Socket, defaults", "#30638e", 2, 5, ($cases | map(named("socket")))],
		["aws-ofi-nccl", "#e09f3e", 2, 13, ($cases | map(named("aws-ofi-nccl")))]
		| select(.[4][0])
	] as $lines
	| "set terminal svg size 860,480 font 'sans-serif,13' background 'white' noenhanced",
	"set title '\("All-reduce over tcp on loopback: \(.ranks) ranks, \(.gpu), NCCL \(.nccl_version)" | as_text)'",
	"set xlabel 'Size'; set ylabel 'Bus bandwidth, GB/s'; set yrange [0:*]; set logscale x 2",
	"set key top left Left reverse; set border 3; set tics nomirror; set grid lt 1 lc '#e4e4e4'",
	"set xtics (\([range(3; 33; 3) | pow(2; .) | "'\(size_text)' \(.)"] | join(", ")))",
	"set xrange [\($cases[0][0].size / 1.2):\($cases[-1][0].size * 1.2)]",
	"plot " + ($lines | map("'-' title '\(.[0])' with linespoints lc '\(.[1])' lw \(.[2]) pt \(.[3]) ps 0.7")
		| join(", ")),
	($lines[] | (.[4][] | "\(.size) \(.bus_gb_per_s)"), "e");
