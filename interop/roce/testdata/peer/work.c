// Posts work requests.
#include "peer.h"

#include <arpa/inet.h>
#include <errno.h>

// Buffers are COUNT, then that many ranges. Inline data is named by its place in this process.
static int next_buffers(struct ibv_sge *buffers, int inlined)
{
	uint64_t count = next_number();
	require(count <= MAX_BUFFERS, "too many buffers");
	for (uint64_t i = 0; i < count; i++) {
		size_t length;
		uint8_t *start = next_range(&length);
		buffers[i] = (struct ibv_sge){inlined ? (uintptr_t)start : BASE + (start - session.memory), length, session.whole->lkey};
	}
	return count;
}

static void post(struct ibv_qp *qp, struct ibv_send_wr *request)
{
	struct ibv_send_wr *refused;
	require(!(errno = ibv_post_send(qp, request, &refused)), "ibv_post_send");
}

// send QPN ID OPCODE FLAGS BUFFERS IMMEDIATE INVALIDATE, then
// for UD: QPN QKEY PATH; otherwise: ADDRESS RKEY COMPARE OPERAND
void post_send(void)
{
	struct ibv_qp *qp = next_qp();
	struct ibv_sge buffers[MAX_BUFFERS];
	struct ibv_send_wr request = {.wr_id = next_number(), .sg_list = buffers};
	request.opcode = next_number();
	request.send_flags = next_number();
	request.num_sge = next_buffers(buffers, request.send_flags & IBV_SEND_INLINE);
	request.imm_data = htonl(next_number());
	uint32_t invalidate = next_number();
	if (request.opcode == IBV_WR_SEND_WITH_INV || request.opcode == IBV_WR_LOCAL_INV)
		request.invalidate_rkey = invalidate;

	if (qp->qp_type == IBV_QPT_UD) {
		request.wr.ud.remote_qpn = next_number();
		request.wr.ud.remote_qkey = next_number();
		struct ibv_ah_attr path = next_path();
		require(!!(request.wr.ud.ah = ibv_create_ah(session.pd, &path)), "ibv_create_ah");
	} else if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.remote_addr = next_number();
		request.wr.atomic.rkey = next_number();
		uint64_t compare = next_number(), operand = next_number();
		request.wr.atomic.compare_add = request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? compare : operand;
		request.wr.atomic.swap = operand;
	} else {
		request.wr.rdma.remote_addr = next_number();
		request.wr.rdma.rkey = next_number();
	}
	post(qp, &request);
}

// atomic-write QPN ID FLAGS ADDRESS RKEY VALUE. Only the newer posting interface has it.
void post_atomic_write(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(next_qp());
	require(!!qp, "not an RC queue pair");
	ibv_wr_start(qp);
	qp->wr_id = next_number();
	qp->wr_flags = next_number();
	uint64_t address = next_number(), key = next_number(), value = next_number();
	ibv_wr_atomic_write(qp, key, address, &value);
	require(!(errno = ibv_wr_complete(qp)), "ibv_wr_complete");
}

// bind QPN RKEY RANGE ACCESS -> the new RKEY. The request is signalled, with ID 0.
void post_bind(void)
{
	struct ibv_qp *qp = next_qp();
	struct ibv_mw *window = window_of(next_number());
	size_t length;
	uint64_t address = BASE + (next_range(&length) - session.memory);
	struct ibv_mw_bind_info info = {session.whole, address, length, next_number()};
	if (window->type == IBV_MW_TYPE_1) {
		struct ibv_mw_bind binding = {.send_flags = IBV_SEND_SIGNALED, .bind_info = info};
		require(!(errno = ibv_bind_mw(qp, window, &binding)), "ibv_bind_mw");
	} else {
		struct ibv_send_wr request = {
			.opcode = IBV_WR_BIND_MW,
			.send_flags = IBV_SEND_SIGNALED,
			.bind_mw = {window, ibv_inc_rkey(window->rkey), info},
		};
		post(qp, &request);
		window->rkey = request.bind_mw.rkey;
	}
	answer(window->rkey);
}

static void receive_on(struct ibv_qp *qp)
{
	struct ibv_sge buffers[MAX_BUFFERS];
	struct ibv_recv_wr request = {.wr_id = next_number(), .sg_list = buffers}, *refused;
	request.num_sge = next_buffers(buffers, 0);
	errno = qp ? ibv_post_recv(qp, &request, &refused) : ibv_post_srq_recv(session.srq, &request, &refused);
	require(!errno, "posting a receive");
}

// receive QPN ID BUFFERS
void post_receive(void) { receive_on(next_qp()); }

// receive-shared ID BUFFERS
void post_shared(void) { receive_on(NULL); }
