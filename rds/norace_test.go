//go:build !race

package rds_test

const raceDivisor = 1
