//go:build race

package rds_test

// raceDivisor shrinks the largest tests, which the race detector would take minutes over.
const raceDivisor = 10
