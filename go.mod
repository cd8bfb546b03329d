module github.com/verbena-rdma/verbena

go 1.26.0
