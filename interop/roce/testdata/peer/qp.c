// Queue pairs and their states.
#include "peer.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

enum { PORT = 1 };

// qp TYPE SHARED -> QPN
void create_qp(void)
{
	require(session.qp_count < MAX_OBJECTS, "too many queue pairs");
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = session.cq,
		.recv_cq = session.cq,
		.cap = {QUEUE_DEPTH, QUEUE_DEPTH, MAX_BUFFERS, MAX_BUFFERS, MAX_INLINE},
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = session.pd,
	};
	attr.qp_type = next_number();
	attr.srq = next_number() ? session.srq : NULL;
	if (attr.qp_type == IBV_QPT_RC) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE;
	}
	struct ibv_qp *qp = ibv_create_qp_ex(session.context, &attr);
	require(!!qp, "ibv_create_qp_ex");
	session.qps[session.qp_count++] = qp;
	answer(qp->qp_num);
}

struct ibv_qp *next_qp(void)
{
	uint64_t number = next_number();
	for (int i = 0; i < session.qp_count; i++)
		if (session.qps[i]->qp_num == number)
			return session.qps[i];
	require(0, "no such queue pair");
	return NULL;
}

// A path is SOURCE-GID DESTINATION-GID TRAFFIC-CLASS.
struct ibv_ah_attr next_path(void)
{
	struct ibv_ah_attr path = {.is_global = 1, .port_num = PORT, .grh.hop_limit = 64};
	union ibv_gid source = next_gid(), entry;
	path.grh.dgid = next_gid();
	path.grh.traffic_class = next_number();
	for (;; path.grh.sgid_index++) {
		require(path.grh.sgid_index < 16 && !ibv_query_gid(session.context, PORT, path.grh.sgid_index, &entry),
			"the source is not in the GID table");
		if (!memcmp(&entry, &source, sizeof entry))
			return path;
	}
}

// The attributes that a transition must set, and may.
static int mask_of(const struct ibv_qp *qp, enum ibv_qp_state to)
{
	int reliable = qp->qp_type == IBV_QPT_RC, datagram = qp->qp_type == IBV_QPT_UD;
	if (to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (to == IBV_QPS_RTR && !datagram)
		return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (to == IBV_QPS_RTS && qp->state == IBV_QPS_RTR)
		return IBV_QP_SQ_PSN |
		       (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	return to == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0;
}

// modify QPN STATE, then every attribute, in the order below
void modify_qp(void)
{
	struct ibv_qp *qp = next_qp();
	struct ibv_qp_attr attr = {.port_num = PORT, .en_sqd_async_notify = 1};
	attr.qp_state = next_number();
	attr.qp_access_flags = next_number();
	attr.qkey = next_number();
	attr.path_mtu = next_number();
	attr.dest_qp_num = next_number();
	attr.rq_psn = next_number();
	attr.max_dest_rd_atomic = next_number();
	attr.min_rnr_timer = next_number();
	attr.sq_psn = next_number();
	attr.timeout = next_number();
	attr.retry_cnt = next_number();
	attr.rnr_retry = next_number();
	attr.max_rd_atomic = next_number();
	int mask = IBV_QP_STATE | mask_of(qp, attr.qp_state);
	if (mask & IBV_QP_AV)
		attr.ah_attr = next_path();
	require(!(errno = ibv_modify_qp(qp, &attr, mask)), "ibv_modify_qp");
}

// state QPN -> STATE
void query_state(void)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	require(!(errno = ibv_query_qp(next_qp(), &attr, IBV_QP_STATE, &init)), "ibv_query_qp");
	answer(attr.qp_state);
}

// Attaching a queue pair does not make the IP stack under rxe accept the group. A socket does.
static void join_ip_group(const union ibv_gid *gid)
{
	struct in6_addr address;
	memcpy(&address, gid, sizeof address);
	int interface = if_nametoindex("eth0");
	if (IN6_IS_ADDR_V4MAPPED(&address)) {
		struct ip_mreqn group = {.imr_multiaddr.s_addr = address.s6_addr32[3], .imr_ifindex = interface};
		require(!setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group), "joining");
	} else {
		struct ipv6_mreq group = {address, interface};
		require(!setsockopt(socket(AF_INET6, SOCK_DGRAM, 0), IPPROTO_IPV6, IPV6_JOIN_GROUP, &group, sizeof group), "joining");
	}
}

// attach QPN GID
void attach(void)
{
	struct ibv_qp *qp = next_qp();
	union ibv_gid group = next_gid();
	join_ip_group(&group);
	require(!(errno = ibv_attach_mcast(qp, &group, 0)), "ibv_attach_mcast");
}

// detach QPN GID
void detach(void)
{
	struct ibv_qp *qp = next_qp();
	union ibv_gid group = next_gid();
	require(!(errno = ibv_detach_mcast(qp, &group, 0)), "ibv_detach_mcast");
}

// limit RECEIVES
void set_limit(void)
{
	struct ibv_srq_attr attr = {.srq_limit = next_number()};
	require(!(errno = ibv_modify_srq(session.srq, &attr, IBV_SRQ_LIMIT)), "ibv_modify_srq");
}
