/* units.h: amounts in three digits and a unit, for people. NaN becomes "-". */
#pragma once

/* Use as ry_say_rate(x).text, within one expression. */
struct ry_words {
	char text[48];
};

struct ry_words ry_say_rate(double bytes_per_second); /* in bits, as links are rated */
struct ry_words ry_say_bytes(double bytes);
struct ry_words ry_say_count(double count);
struct ry_words ry_say_time(double seconds);
struct ry_words ry_say_share(double share);
