package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHelp(t *testing.T) {
	assert.Contains(t, runCLI(t, "--help").ok(t), "RDMA connections")
}

func TestUnknownFlag(t *testing.T) {
	runCLI(t, "--frob").fails(t, exitUsage, "--frob", "iwarp --help")
}
