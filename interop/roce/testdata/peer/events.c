// Completions and events. Each wait takes MILLISECONDS, and answers with no number if they run out.
#include "peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>

static int readable(int descriptor, int milliseconds)
{
	return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) > 0;
}

static int notified(int milliseconds)
{
	if (!readable(session.channel->fd, milliseconds))
		return 0;
	struct ibv_cq *cq;
	void *context;
	require(!ibv_get_cq_event(session.channel, &cq, &context), "ibv_get_cq_event");
	ibv_ack_cq_events(cq, 1);
	return 1;
}

static int polled(struct ibv_wc *completion)
{
	int count = ibv_poll_cq(session.cq, 1, completion);
	require(count >= 0, "ibv_poll_cq");
	return count;
}

// completion MILLISECONDS -> ID QPN STATUS OPCODE LENGTH FLAGS IMMEDIATE INVALIDATED SOURCE-QPN
void next_completion(void)
{
	int milliseconds = next_number();
	struct ibv_wc c;
	while (!polled(&c)) {
		require(!(errno = ibv_req_notify_cq(session.cq, 0)), "ibv_req_notify_cq");
		if (polled(&c))
			break;
		if (!notified(milliseconds))
			return;
	}
	// rxe hands over the kernel's flag for an invalidation, whose bit libibverbs gives another name.
	if (c.wc_flags & IBV_WC_IP_CSUM_OK)
		c.wc_flags |= IBV_WC_WITH_INV;
	uint64_t fields[] = {
		c.wr_id, c.qp_num, c.status, c.opcode, c.byte_len, c.wc_flags,
		c.wc_flags & IBV_WC_WITH_IMM ? ntohl(c.imm_data) : 0,
		c.wc_flags & IBV_WC_WITH_INV ? c.invalidated_rkey : 0,
		c.src_qp,
	};
	for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
		answer(fields[i]);
}

// arm: asks for a notification of the next solicited completion.
void arm_solicited(void)
{
	require(!(errno = ibv_req_notify_cq(session.cq, 1)), "ibv_req_notify_cq");
}

// notification MILLISECONDS -> 1
void await_notification(void)
{
	if (notified(next_number()))
		answer(1);
}

// event MILLISECONDS -> TYPE
void next_event(void)
{
	if (!readable(session.context->async_fd, next_number()))
		return;
	struct ibv_async_event event;
	require(!ibv_get_async_event(session.context, &event), "ibv_get_async_event");
	answer(event.event_type);
	ibv_ack_async_event(&event);
}

// resize DEPTH -> the depth granted
void resize_cq(void)
{
	require(!(errno = ibv_resize_cq(session.cq, next_number())), "ibv_resize_cq");
	answer(session.cq->cqe);
}
