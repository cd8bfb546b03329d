// The device, the block of memory, and the keys to it.
#include "peer.h"

#include <sys/mman.h>

// open SIZE -> RKEY of all memory
void open_device(void)
{
	struct session *s = &session;
	s->size = next_number();
	s->memory = mmap(NULL, s->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(s->memory != MAP_FAILED, "mmap");
	require(!!(s->context = ibv_open_device(s->device)), "ibv_open_device");
	require(!!(s->pd = ibv_alloc_pd(s->context)), "ibv_alloc_pd");
	require(!!(s->channel = ibv_create_comp_channel(s->context)), "ibv_create_comp_channel");
	require(!!(s->cq = ibv_create_cq(s->context, 2 * QUEUE_DEPTH, NULL, s->channel, 0)), "ibv_create_cq");
	struct ibv_srq_init_attr shared = {.attr = {.max_wr = QUEUE_DEPTH, .max_sge = MAX_BUFFERS}};
	require(!!(s->srq = ibv_create_srq(s->pd, &shared)), "ibv_create_srq");
	unsigned all = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		       IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
	require(!!(s->whole = ibv_reg_mr_iova2(s->pd, s->memory, s->size, BASE, all)), "ibv_reg_mr_iova2");
	answer(s->whole->rkey);
}

// A range is OFFSET LENGTH.
uint8_t *next_range(size_t *length)
{
	size_t offset = next_number();
	*length = next_number();
	require(offset <= session.size && *length <= session.size - offset, "range outside memory");
	return session.memory + offset;
}

// store RANGE, then its bytes
void store(void)
{
	size_t length;
	uint8_t *start = next_range(&length);
	require(fread(start, 1, length, session.in) == length, "reading the bytes");
}

// load RANGE -> its bytes, ahead of the answer
void load(void)
{
	size_t length;
	uint8_t *start = next_range(&length);
	require(fwrite(start, 1, length, session.out) == length, "writing the bytes");
}

// register RANGE ACCESS -> RKEY
void register_region(void)
{
	size_t length;
	uint8_t *start = next_range(&length);
	struct ibv_mr *mr = ibv_reg_mr_iova2(session.pd, start, length, BASE + (start - session.memory), next_number());
	require(!!mr, "ibv_reg_mr_iova2");
	answer(mr->rkey);
}

// window TYPE -> RKEY
void alloc_window(void)
{
	require(session.window_count < MAX_OBJECTS, "too many windows");
	struct ibv_mw *window = ibv_alloc_mw(session.pd, next_number());
	require(!!window, "ibv_alloc_mw");
	session.windows[session.window_count++] = window;
	answer(window->rkey);
}

// Finds a window by its key, whatever the tag.
struct ibv_mw *window_of(uint32_t key)
{
	for (int i = 0; i < session.window_count; i++)
		if (session.windows[i]->rkey >> 8 == key >> 8)
			return session.windows[i];
	require(0, "no such window");
	return NULL;
}
