package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestADefaultDataDirInMemoryIsRefused(t *testing.T) {
	_, err := Load(source(t, toStdout, "HOME=/dev/shm/ann"))
	assert.ErrorContains(t, err, "held in memory")
}
