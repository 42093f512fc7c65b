package spelling

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCount(t *testing.T) {
	assert.Equal(t, "0 pings", Count(0, "ping"))
	assert.Equal(t, "1 ping", Count(1, "ping"))
	assert.Equal(t, "1 retry", Count(uint8(1), "retry"))
	assert.Equal(t, "7 retries", Count(uint8(7), "retry"))
	assert.Equal(t, "2 keys", Count(2, "key"))
}
