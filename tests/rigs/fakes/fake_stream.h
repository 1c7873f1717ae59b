/* fake_stream.h: what the stand-in for NCCL knows of the stand-in for CUDA's streams. */
#pragma once

#define FAKE_GRAPH_NODES 4

struct fake_node {
	void (*run)(void *work);
	void (*release)(void *work);
	void *work;
};

struct fake_graph {
	struct fake_node nodes[FAKE_GRAPH_NODES];
	int node_count, references, uploaded;
};

struct fake_stream {
	void *context;
	struct fake_graph *capture;
};
