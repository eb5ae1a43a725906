#!/usr/bin/env bash
# bochs.sh MODEL PROGRAM: runs a static check_kernels as the only process of a machine with that
# emulated CPU. qemu has no AVX-512. Needs Debian's bochs, bochsbios, bochs-term, vgabios, isolinux,
# syslinux-common, genisoimage and cpio, and works in the current folder.
set -euo pipefail
mkdir -p disc/isolinux initrd
cp "$2" initrd/init
(cd initrd && echo init | cpio --quiet -o -H newc >../disc/initrd)

apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ && !n++ { print $2 }')"
dpkg-deb --fsys-tarfile linux-image*.deb | tar -xO --wildcards './boot/vmlinuz*' >disc/linux
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc/isolinux
# Bochs misreports the compact forms of XSAVE, and Linux would then switch AVX off.
echo 'default /linux initrd=/initrd console=ttyS0 quiet noxsaves clearcpuid=xsavec,pku,fsrm' \
  'mitigations=off cryptomgr.notests' >disc/isolinux/isolinux.cfg
genisoimage -quiet -o disc.iso -b isolinux/isolinux.bin -c isolinux/boot.cat -no-emul-boot \
  -boot-load-size 4 -boot-info-table disc

cat >bochsrc <<END
megs: 256
cpu: model=$1, ips=200000000
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
display_library: term
sound: driver=dummy
log: bochs.log
END
echo continue >debugger
: >serial.txt
TERM=xterm script -qc 'echo $$ >pid; exec timeout -s KILL 1200 bochs -q -f bochsrc -rc debugger' \
  /dev/null >/dev/null </dev/null &
# Linux panics when its first process ends, and prints the exit code.
while kill -0 $! && ! grep -qa 'exitcode=0x[0-9a-f]\{8\}' serial.txt; do sleep 2; done
pkill -KILL -P "$(cat pid)" || true
grep -a 'values\|got\|exitcode' serial.txt
grep -qa 'exitcode=0x00000000' serial.txt
