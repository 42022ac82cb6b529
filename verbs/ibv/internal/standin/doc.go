// Package standin plays an adapter for the tests of package ibv. A
// binary that imports it calls its functions in place of those of libibverbs
// and librdmacm, so only tests may import it.
//
// It follows what the cxgb4 and irdma drivers of Linux 6.12, and their
// providers in rdma-core, show to a program, and for RoCE and InfiniBand the
// manual pages, where they go beyond rxe. It was not compared with an
// adapter. There is no network: a test plays the peer, through [Conn].
//
// It is empty unless built with "-tags ibverbs".
package standin
