package spare

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABufferHasTheLengthAskedForWhateverWasFreedBefore(t *testing.T) {
	sizes := []int{0, 1, bytesStep, bytesStep + 1, finestSteps*bytesStep + 1, mostBytes, mostBytes + 1}
	for _, before := range sizes {
		for _, n := range sizes {
			FreeBytes(Bytes(before))
			buffer := Bytes(n)
			assert.Len(t, *buffer, n)
			assert.LessOrEqual(t, cap(*buffer), max(2*n, n+bytesStep))
		}
	}
}
