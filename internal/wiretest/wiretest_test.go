package wiretest

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgreesWithVectors(t *testing.T) {
	for _, v := range Vectors() {
		out := Stream{CRC: true, Markers: v.Markers, Offset: v.Offset}
		in, damaged := out, out
		require.Equal(t, v.FPDU, out.Frame(v.ULPDU), v.Name)
		got, err := in.Read(bytes.NewReader(v.FPDU))
		require.NoError(t, err, v.Name)
		require.Equal(t, v.ULPDU, got, v.Name)
		_, err = damaged.Read(bytes.NewReader(With(v.FPDU, 9, 0xEE)))
		require.Error(t, err, v.Name)
	}
	require.Equal(t, Hex(RequestVector), Setup(RequestKey, C|S, 2, Word(PeerToPeer|ReadRTR, 16, 16)))
}
