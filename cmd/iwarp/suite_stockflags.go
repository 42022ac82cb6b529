package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/goiwarp/iwarp/bench"
	"github.com/goiwarp/iwarp/verbs"
)

// flagAliases are other spellings that some release of perftest takes.
var flagAliases = map[string]string{
	"source_ip": "bind", "bind_source_ip": "bind", "data_validation": "verify",
	"report-histogrm": "report-histogram", "com_rdma_cm": "comm_rdma_cm",
}

// In these lists of perftest's flags, a name that takes a value ends in "=".

// idleFlags ask for what these tests do anyway, or tune parts of perftest that they lack.
const idleFlags = "CPU-freq,F perform_warm_up mr_per_qp use_old_post_send dont_xchg_versions wait_destroy= " +
	"vector,X= cqe_poll= recv_post_list= disable_dynamic_polling no_lock disable_numa data_validation_debug payload_file_path= " +
	"no_enhanced_reorder disable_pcie_relaxed use_hugepages"

// refusedFlags need hardware that the tests cannot use.
var refusedFlags = []struct{ names, needs string }{
	{"use_cuda= use_cuda_bus_id= use_cuda_dmabuf use_cuda_pcie_mapping use_data_direct cuda_mem_type= gpu_touch= " +
		"use_musa= use_musa_bus_id= use_musa_dmabuf use_musa_pcie_mapping use_rocm= use_rocm_dmabuf use_neuron= use_neuron_dmabuf " +
		"use_hl= use_mlu= use_mlu_dmabuf use_opencl= opencl_platform_id=", "the memory of a GPU or another accelerator"},
	{"mmap= mmap-offset= use_ib_dm_dmabuf=", "a device's memory"},
	{"mcg,g MGID,M= connectionless", "an adapter's multicast, on unreliable datagrams"},
	{"log_dci_streams= log_active_dci_streams= unsolicited_write", "an adapter's DC or SRD transport"},
	{"dualport,O report-per-port", "two ports of one adapter"},
	{"odp use-null-mr use_ooo inline_recv= congest_type= tph_mem= cpu_id= ph= sig_offload typical_pkt_size= " +
		"aes_xts encrypt_on_tx sig_before aes_block_size= data_enc_keys_number= kek_path= credentials_path= data_enc_key_app_path=",
		"an offload of particular adapters"},
	{"source_mac,B= dest_mac,E= dest_ip,J= dest_port,K= source_port,k= ethertype,Y= server,Z client,P mac_fwd,v use_rss,G " +
		"remote_mac= local_mac= remote_ip= local_ip= remote_port= local_port= tcp raw_ipv6 promiscuous sniffer raw_mcast " +
		"flows= flows_burst= reply_every= vlan_en vlan_pcp=", "an adapter's raw Ethernet queues"},
}

const refusal = "refusal" // the annotation that holds what a refused flag needs

// addStockFlags adds the flags of perftest for the path, and hidden, those that change nothing here.
func (c *suiteCommand) addStockFlags(to *pflag.FlagSet) {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	add := func(spec string) *pflag.Flag {
		spec, takesValue := strings.CutSuffix(spec, "=")
		name, short, _ := strings.Cut(spec, ",")
		if takesValue {
			fs.StringP(name, short, "", "")
		} else {
			fs.BoolP(name, short, false, "")
		}
		return fs.Lookup(name)
	}
	for spec := range strings.FieldsSeq(idleFlags) {
		add(spec)
	}
	for _, group := range refusedFlags {
		for spec := range strings.FieldsSeq(group.names) {
			add(spec).Annotations = map[string][]string{refusal: {group.needs}}
		}
	}
	c.addPathFlags(fs)
	fs.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Usage == "" || c.tcp() })
	to.AddFlagSet(fs)
}

// pathFlags shape a path that is not left to rdma_cm.
var pathFlags = strings.Fields("mtu gid-index qp-timeout sl tclass hop_limit dlid ipv6")

func (c *suiteCommand) addPathFlags(fs *pflag.FlagSet) {
	p := &c.suite.Path
	optional := func(to **int, name, short string, hi int, usage string) {
		fs.FuncP(name, short, usage, func(text string) error {
			*to = new(int)
			return (&intValue{p: *to, hi: hi}).Set(text)
		})
	}
	fs.BoolVarP(&p.UseCM, "rdma_cm", "R", false, "connect with rdma_cm, as is always done on iWARP")
	fs.BoolVarP(&p.UseCM, "comm_rdma_cm", "z", false, "")
	fs.StringVarP(&p.Connection, "connection", "c", "", "`type` of QP: RC (the default), or on RoCE and InfiniBand UC or UD")
	fs.FuncP("mtu", "m", "without -R, the path's MTU in `bytes` (default: the smaller of the two ports')", func(text string) error {
		err := (&intValue{p: &p.MTU, hi: math.MaxInt32}).Set(text)
		if !slices.Contains([]int{0, 256, 512, 1024, 2048, 4096}, p.MTU) { // perftest too falls back on the port's
			c.ignore("-m", "an MTU is 256, 512, 1024, 2048 or 4096")
			p.MTU = 0
		}
		return err
	})
	optional(&p.GIDIndex, "gid-index", "x", 255, "without -R, use the GID at this `index` (default: that of the local address)")
	optional(&p.Timeout, "qp-timeout", "u", 255, "without -R, wait 4.096 µs times 2 to this `power` for an answer (default 14)")
	optional(&p.HopLimit, "hop_limit", "L", 255, "")
	intFlag(fs, &p.ServiceLevel, "sl", "S", 0, 15, "without -R, the service level")
	intFlag(fs, &p.TrafficClass, "tclass", "", 0, 255, "without -R, the traffic class")
	intFlag(fs, &p.PKeyIndex, "pkey_index", "", 0, math.MaxUint16, "")
	intFlag(fs, &p.DestLID, "dlid", "", 0, math.MaxUint16, "")
	intFlag(fs, &p.RetryCount, "retry_count", "", 0, 7, "")
	fs.Func("flow_label", "", func(text string) (err error) {
		p.FlowLabels, err = intValue{hi: 1<<20 - 1}.parseList(text)
		return err
	})
	choiceFlag(fs, &p.LinkLayer, "force-link", "", "IB", "Ethernet")
	fs.BoolVar(&p.IPv6GID, "ipv6", false, "")
}

// checkStockFlags refuses the first flag that needs hardware, and completes the path.
func (c *suiteCommand) checkStockFlags(fs *pflag.FlagSet) (err error) {
	fs.Visit(func(f *pflag.Flag) {
		if needs := f.Annotations[refusal]; needs != nil && err == nil {
			err = fmt.Errorf("perftest's %s does not apply here: it needs %s", flagName(f), needs[0])
		}
	})
	if !fs.Changed("tclass") {
		c.suite.Path.TrafficClass = c.link.tos
	}
	c.suite.Path.DevicePort = c.link.devicePort
	if fs.Changed("retry_count") && c.suite.Path.RetryCount == 0 {
		c.suite.Path.RetryCount = verbs.None
	}
	return err
}

// noteAdapterFlags names the flags that did nothing, but in perftest could change the
// figure on this device.
func (r *suiteRun) noteAdapterFlags(setup bench.Setup) {
	r.cmd.Flags().Visit(func(f *pflag.Flag) {
		switch {
		case slices.Contains(pathFlags, f.Name) && onFabric(setup.Device) && setup.Suite.Path.UseCM:
			r.note("%s has no effect: rdma_cm chooses the path from the address", flagName(f))
		case (f.Name == "pkey_index" || f.Name == "flow_label") && onFabric(setup.Device):
			r.note("%s has no effect: the tests use the default partition and no flow label", flagName(f))
		case f.Name == "use_hugepages" && r.report.Backend == "ibv":
			r.note("%s has no effect: the buffers are ordinary memory", flagName(f))
		}
	})
}

func flagName(f *pflag.Flag) string {
	if f.Shorthand == "" {
		return "--" + f.Name
	}
	return "-" + f.Shorthand + " (--" + f.Name + ")"
}
