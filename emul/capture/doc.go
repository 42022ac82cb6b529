// Package capture records the emulator's traffic as pcapng, with no privileges
// and no libpcap. Wireshark and "iwarp decode" read the result.
//
// Add [Writer.Hooks] to emul.Config.Hooks, and close the [Writer] after the
// provider.
//
// The bytes of an iWARP connection are the real ones, but the packets around them
// are made up: each holds one MPA frame or FPDU, whatever TCP did. A capture
// therefore says nothing about segmentation, retransmission or windows. Times
// are those at which the emulator wrote or read the bytes.
//
// The roce and ib fabrics are recorded as the RoCE v2 packets that their traffic
// stands for. Those packets are synthetic, since the emulator sends none, and
// multicast is not among them.
//
// A connection with both its ends in one Writer appears once, as each receiver
// saw it, so damage done on the way is in the file.
//
// Packets are written out at once, by the goroutine that moved the bytes. The
// file is thus readable however the program ends, and the program is slower.
package capture
