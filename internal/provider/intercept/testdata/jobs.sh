# Ordinary work for a shell, whose SIGCHLD handler lacks SA_RESTART.
mkdir work && cd work || exit
touch a.c b.c c.h
wrong=0 round=0
while [ $round -lt 150 ]; do
  /bin/true &
  for _ in 1 2 3 4 5 6 7 8; do
    [ -f /etc/passwd ] && [ -r a.c ] && read -r _ </etc/passwd || wrong=$((wrong + 1))
    set -- *.c
    [ "$*" = "a.c b.c" ] || wrong=$((wrong + 1))
  done
  round=$((round + 1))
done
wait
echo "$wrong wrong answers"
ls /proc/self/fd
grep -E '^Sig(Blk|Ign)' /proc/self/status
umask
ulimit -n
./absent 2>&1
exit 3
