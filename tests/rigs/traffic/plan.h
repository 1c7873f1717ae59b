/* plan.h: what one connection carries. Both ends derive the same episodes from the same seed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "rigs/plugin/link.h"

#define RY_MAX_GROUP 8
#define RY_MAX_TAGS 16
#define RY_MAX_SENDS (RY_NCCL_MAX_REQUESTS * RY_MAX_GROUP)
#define RY_EPISODE_MESSAGES 1024

enum ry_style {
	RY_STYLE_THRESHOLDS, /* Every size at which a plugin might change its method, in turn. */
	RY_STYLE_MIXED,
	RY_STYLE_FULL,	  /* 32 receives of 8, and 256 sends, all in flight. */
	RY_STYLE_RUNAWAY, /* One tag is sent for as long as it can be, before any other. */
	RY_STYLE_TINY,
};

enum ry_traffic_role {
	RY_SENDER,
	RY_RECEIVER,
	RY_NEITHER,
};

struct ry_planned {
	struct ry_parcel message;
	size_t capacity; /* of its receive */
	int flow;	 /* Which of the episode's tags it has. */
};

/* Each end finishes an episode before it starts the next, but does not wait for the other end. */
struct ry_episode {
	int number;
	int flow_count;
	int send_depth;		   /* requests in flight per tag */
	int receive_depth;	   /* requests in flight */
	bool runaway;		   /* The first tag runs ahead. */
	enum ry_traffic_role late; /* Starts once the other end has posted all that it can. */
	bool silent;  /* An end that is done makes no call until the other is done too. */
	size_t bytes; /* of buffer */
	int message_count, group_count;
	struct ry_planned messages[RY_EPISODE_MESSAGES];
	int group_start[RY_EPISODE_MESSAGES + 1];
};

struct ry_script {
	enum ry_style style;
	uint64_t random;
	size_t buffer_bytes;
	long messages_left;
	int next_threshold;
	struct ry_episode episode;
};

/* Call once, before any thread plans. Returns how many there are. */
int ry_list_thresholds(void);

/* Replaces the episode. False when the plan is used up. */
bool ry_script_next(struct ry_script *plan);
