package host

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/internal/host/hosttest"
)

func fixture(t *testing.T, name string, edits ...string) *Machine {
	return &Machine{files: hosttest.Files(t, name, edits...), denied: func(string) bool { return false }}
}

func TestDevices(t *testing.T) {
	require.Empty(t, fixture(t, "laptop").Devices())
	require.Equal(t, []Device{{Name: "rxe0", Driver: "rxe", Description: "rxe", GUID: "2c32:acff:fe40:3492", Ports: []Port{{
		Number: 1, Transport: "RoCE", State: "ACTIVE", PhysicalState: "LinkUp", Rate: "2.5 Gb/sec (1X SDR)", LID: new(0), SMLID: new(0),
		GIDs:      []GID{{0, "fe80::2c32:acff:fe40:3492", "RoCE v2"}, {1, "::ffff:192.0.2.1", "RoCE v2"}},
		LinkLayer: "Ethernet", Interface: "dummy0", MTU: 1500,
	}}}}, fixture(t, "rxe").Devices())
	require.Equal(t, Port{
		Number: 2, Transport: "InfiniBand", State: "ACTIVE", PhysicalState: "LinkUp", Rate: "56 Gb/sec (4X FDR)", LID: new(18), SMLID: new(1),
		GIDs: []GID{{GID: "fe80::200:5eff:fe00:5312"}}, LinkLayer: "InfiniBand", Interface: "ib1", MTU: 65520,
	}, fixture(t, "connectx").Devices()[0].Ports[1])

	siw := fixture(t, "siw").Devices()[0]
	require.Equal(t, "siw", siw.Driver)
	require.Equal(t, []GID{{GID: "ae28:ade7:d3d7::"}}, siw.Ports[0].GIDs, "sysfs calls this GID RoCE v1")
}

func TestTransportIsPerPort(t *testing.T) {
	summary := func(m *Machine) (ports []string) {
		for _, d := range m.Devices() {
			for _, p := range d.Ports {
				ports = append(ports, d.Driver+" "+p.Transport+" "+p.Interface)
			}
		}
		return ports
	}
	require.Equal(t, []string{"irdma iWARP ens1f0", "irdma RoCE ens1f1"}, summary(fixture(t, "e810")))
	require.Equal(t, []string{"mlx4 InfiniBand ib0", "mlx4 RoCE ib1"}, summary(fixture(t, "connectx", mlx+"2/link_layer=Ethernet")))
	require.Equal(t, []string{"rxe other dummy0"}, summary(fixture(t, "rxe", "sys/class/infiniband/rxe0/node_type=7: unspecified")))
	require.Equal(t, []string{"rxe unknown dummy0"}, summary(fixture(t, "rxe", "-sys/class/infiniband/rxe0/node_type")))
}

func TestDriverFromLinkOrName(t *testing.T) {
	m := fixture(t, "e810", "-sys/class/infiniband/iwp59s0f0/device/uevent", "sys/class/infiniband/mlx5_0/node_type=1: CA")
	require.Empty(t, m.Devices()[0].Driver)
	require.Equal(t, "mlx5", m.Devices()[1].Driver)
	m.files.(fstest.MapFS)["sys/class/infiniband/iwp59s0f0/device/driver"] = &fstest.MapFile{
		Data: []byte("../../bus/pci/drivers/i40e"), Mode: fs.ModeSymlink}
	require.Equal(t, "irdma", m.Devices()[0].Driver)
}

func TestTextOfACopyIsHarmless(t *testing.T) {
	m := fixture(t, "siw", "sys/class/infiniband/siw0/node_desc=a\x1b[2Jb\\nc", "sys/class/infiniband/x\x1by/node_type=1: CA",
		siwPort+"lid=junk", siwPort+"gids/0=junk", "-"+siwPort+"state")
	devices := m.Devices()
	require.Len(t, devices, 1)
	require.Equal(t, "a?[2Jb", devices[0].Description)
	require.Equal(t, "UNKNOWN", devices[0].Ports[0].State)
	require.Empty(t, devices[0].Ports[0].GIDs)
	require.Nil(t, devices[0].Ports[0].LID)
}

const (
	siwPort = "sys/class/infiniband/siw0/ports/1/"
	mlx     = "sys/class/infiniband/mlx4_0/ports/"
)

// amiss returns the findings that are not OK, as "level topic: message; fix".
func amiss(t *testing.T, m *Machine) (lines []string) {
	for _, f := range m.Diagnose() {
		require.Equal(t, f.Level == OK, f.Fix == "", "%+v", f)
		if f.Level != OK {
			lines = append(lines, string(f.Level)+" "+string(f.Topic)+": "+f.Message+"; "+f.Fix)
		}
	}
	return lines
}

func TestDiagnose(t *testing.T) {
	limit := func(soft string) string { return "proc/self/limits=Max locked memory  " + soft + "  unlimited  bytes" }
	const onePort, iwarpOnly = "-" + mlx + "2", "-sys/class/infiniband/rocep59s0f1"
	for _, tt := range []struct {
		name, machine string
		edits         []string
		want          string // a pattern for the one finding, if there is one
	}{
		{"healthy siw", "siw", nil, ""},
		{"healthy RoCE", "rxe", nil, ""},
		{"healthy InfiniBand", "connectx", nil, ""},
		{"healthy E810", "e810", []string{iwarpOnly, "sys/module/irdma/parameters/roce_ena=0"}, ""},
		{"no device", "laptop", nil, `^note device: no RDMA device;.*modprobe siw.*rdma link add`},
		{"not a copy", "laptop", []string{"-sys"}, `^warning device: .*no sys folder`},

		{"no uverbs node", "siw", []string{"-dev/infiniband/uverbs0"}, `^broken nodes: /dev/infiniband/uverbs0 is missing.*modprobe ib_uverbs`},
		{"no uverbs module", "siw", []string{"-dev/infiniband/uverbs0", "-sys/class/infiniband_verbs"}, `^broken nodes: siw0 has no uverbs node`},
		{"partial copy", "siw", []string{"-sys/class/infiniband_verbs"}, ""},
		{"dev not copied", "siw", []string{"-dev"}, `^note nodes: .*not checked: the copy has no dev folder`},
		{"etc not copied", "siw", []string{"-etc"}, `^note provider: .*not checked: the copy has no etc folder`},
		{"state not copied", "siw", []string{"-" + siwPort + "state"}, `^note port: siw0 port 1 was not checked`},
		{"etc without libibverbs", "siw", []string{"-etc", "etc/hostname=a"}, `^broken provider:`},
		{"no rdma_cm", "siw", []string{"-dev/infiniband/rdma_cm"}, `^broken nodes: /dev/infiniband/rdma_cm is missing.*modprobe rdma_ucm`},
		{"no umad", "connectx", []string{"-dev/infiniband/umad1"}, `^warning nodes: /dev/infiniband/umad1 is missing.*modprobe ib_umad`},

		{"provider not named", "siw", []string{"etc/libibverbs.d/siw.driver=# driver siw"}, `^broken provider: .* not name siw.*ibverbs-providers`},
		{"provider not installed", "siw", []string{"-usr", "usr/bin/sh="}, `^broken provider: .*libsiw-rdmav\*\.so`},
		{"provider in lib64", "siw", []string{"-usr", "usr/lib64/libibverbs/libsiw-rdmav57.so="}, ""},
		{"provider by path", "siw", []string{"etc/libibverbs.d/siw.driver=driver /opt/rdma/libsiw", "opt/rdma/libsiw-rdmav34.so="}, ""},
		{"copy without usr", "siw", []string{"-usr"}, ""},
		{"unknown driver", "e810", []string{iwarpOnly, "sys/class/infiniband/iwp59s0f0/device/uevent=DRIVER=new"}, `^note provider: .*unknown driver`},

		{"tiny memlock", "siw", []string{limit("65536")}, `^broken memlock: .* 64 KiB.*memlock unlimited`},
		{"low memlock", "siw", []string{limit("8388608")}, `^warning memlock: .* 8192 KiB`},
		{"finite memlock", "siw", []string{limit("4294967296")}, `^note memlock: .* 4096 MiB`},
		{"vast memlock", "siw", []string{limit("9223372036854775807")}, ""},
		{"unknown memlock", "siw", []string{"-proc"}, `^note memlock: .*not known`},
		{"memlock from PAM", "siw", []string{"-proc", `etc/security/limits.conf=* soft memlock 64\n* hard memlock unlimited`}, `^broken memlock: .* 64 KiB`},
		{"memlock overridden", "siw", []string{"-proc", "etc/security/limits.conf=* - memlock 64", "etc/security/limits.d/rdma.conf=* - memlock unlimited"}, ""},

		{"interface down", "siw", []string{siwPort + "state=1: DOWN", siwPort + "phys_state=3: Disabled"}, `^broken port: siw0 port 1 is down.*ip link set dummy0 up`},
		{"no ports", "siw", []string{"-sys/class/infiniband/siw0/ports"}, `^broken port: siw0 has no ports`},
		{"polling", "connectx", []string{onePort, mlx + "1/state=1: DOWN", mlx + "1/phys_state=2: Polling"}, `^broken port: .*polling.*cable`},
		{"disabled", "connectx", []string{onePort, mlx + "1/state=1: DOWN", mlx + "1/phys_state=3: Disabled"}, `^broken port: .*Disabled.*ibportstate -C mlx4_0 -P 1 -D 0 1 enable`},
		{"spare port", "connectx", []string{mlx + "2/state=1: DOWN", mlx + "2/phys_state=2: Polling"}, `^warning port: mlx4_0 port 2`},
		{"no subnet manager", "connectx", []string{onePort, mlx + "1/state=2: INIT", mlx + "1/sm_lid=0x0"}, `^broken port: .*no subnet manager.*opensm`},

		{"RoCE by devlink", "e810", nil, `^warning roce-mode: rocep59s0f1 port 1 is in RoCE mode, .*iWARP peer.*devlink dev param set pci/0000:3b:00.1`},
		{"roce_port_cfg", "e810", []string{"sys/module/irdma/parameters/roce_port_cfg=2"}, `^warning roce-mode: rocep59s0f1 .*\(roce_port_cfg=2\).*rmmod irdma`},
		{"roce_ena", "e810", []string{"sys/module/irdma/parameters/roce_ena=Y", "etc/modprobe.d/irdma.conf=options irdma roce_ena=1"},
			`^warning roce-mode: .*\(roce_ena=Y\).*remove roce_ena=1 from /etc/modprobe.d/irdma.conf`},
		{"RoCE at the next load", "e810", []string{iwarpOnly, "etc/modprobe.d/irdma.conf=options irdma limits_sel=4 roce_ena=1"}, `^warning roce-mode: .*next load`},

		{"IPoIB MTU", "connectx", []string{"sys/class/net/ib1/mode=datagram"}, `^broken ipoib: ib1 .*MTU of 65520 needs connected mode.*/sys/class/net/ib1/mode`},
		{"IPoIB at 4K", "connectx", []string{"sys/class/net/ib0/mtu=4092"}, ""},
		{"ifcfg", "connectx", []string{`etc/sysconfig/network-scripts/ifcfg-ib0=TYPE=InfiniBand\nMTU="65520"`}, `^broken ipoib: ib0 .*65520 in /etc/sysconfig`},
		{"NetworkManager", "connectx", []string{`etc/NetworkManager/system-connections/x.nmconnection=interface-name=ib0\n[infiniband]\nmtu=65520`}, `^broken ipoib: ib0`},
		{"networkd", "connectx", []string{`etc/systemd/network/ib.network=[Match]\nName=ib0\n[Link]\nMTUBytes=9000`}, `^broken ipoib: ib0 .*9000`},
		{"ifupdown", "connectx", []string{`etc/network/interfaces=iface eth0 inet dhcp\n mtu 1500\niface ib0 inet static\n  mtu 65520`}, `^broken ipoib: ib0 .*65520`},
		{"netplan", "connectx", []string{`etc/netplan/a.yaml=network:\n  ethernets:\n    ib0:\n      mtu: 65520`}, `^broken ipoib: ib0 .*65520`},
		{"another's MTU", "connectx", []string{`etc/netplan/a.yaml=  ib0:\n    dhcp4: true\n  ib1:\n    mtu: 65520`,
			`etc/network/interfaces=iface ib0 inet manual\niface eth0 inet dhcp\n mtu 9000`, "etc/sysconfig/network/ifcfg-ib1=MTU=65520"}, ""},

		{"iwpmd", "siw", []string{"proc/1/comm=init", "proc/812/comm=iwpmd"}, `^warning iwpmd: iwpmd is running.*systemctl`},
		{"iwpmd in a copy", "siw", []string{"sys/fs/cgroup/system.slice/iwpmd.service/cgroup.procs=812"}, `^warning iwpmd`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got := amiss(t, fixture(t, tt.machine, tt.edits...))
			if tt.want == "" {
				require.Empty(t, got)
				return
			}
			require.Len(t, got, 1)
			require.Regexp(t, tt.want, got[0])
		})
	}
}

func TestNodePermissions(t *testing.T) {
	m := fixture(t, "connectx")
	for _, node := range []string{"uverbs0", "umad0"} {
		m.files.(fstest.MapFS)["dev/infiniband/"+node].Mode = 0o600
	}
	asRoot := amiss(t, m)
	require.Len(t, asRoot, 1)
	require.Regexp(t, `^warning nodes: /dev/infiniband/uverbs0 is not permitted to every user \(mode 0600\)`, asRoot[0])

	m.denied = func(name string) bool { return strings.HasSuffix(name, "0") }
	asUser := amiss(t, m)
	require.Len(t, asUser, 2)
	require.Regexp(t, `^broken nodes: /dev/infiniband/uverbs0 is not permitted to this user.*chmod 666`, asUser[0])
	require.Regexp(t, `^note nodes: /dev/infiniband/umad0 is not permitted to this user`, asUser[1])
}

func TestExplain(t *testing.T) {
	m := fixture(t, "siw", "-dev/infiniband/rdma_cm", "proc/7/comm=iwpmd")
	err := m.explain(syscall.ENODEV, []Topic{TopicNodes, TopicProvider})
	require.ErrorIs(t, err, syscall.ENODEV)
	require.ErrorContains(t, err, `; /dev/infiniband/rdma_cm is missing (fix: run "sudo modprobe rdma_ucm"`)
	require.NotContains(t, err.Error(), "iwpmd")
	require.Equal(t, syscall.ENODEV, m.explain(syscall.ENODEV, []Topic{TopicProvider}))
	require.NoError(t, m.explain(nil, []Topic{TopicNodes}))
}

func TestCopy(t *testing.T) {
	root := hosttest.Root(t, "siw")
	m, err := Copy(root)
	require.NoError(t, err)
	require.Equal(t, fixture(t, "siw").Devices(), m.Devices())
	require.False(t, slices.ContainsFunc(m.Diagnose(), func(f Finding) bool { return f.Level != OK }))

	_, err = Copy(filepath.Join(root, "nothing"))
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = Copy(filepath.Join(root, "proc", "self", "limits"))
	require.ErrorContains(t, err, "not a folder")
}
