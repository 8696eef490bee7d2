# Tidies what lowdown writes. A page that starts with its title gets the NAME section that apropos reads.
/^\.TH /{
  N;N
  s/^\(\.TH "\([^"]*\)" "7".*\)\n\.SH\n\(.*\)/\1\n.SH NAME\n\2 \\- \3\n.SH DESCRIPTION/
  s/\n/\n.ad l\n.nh\n/
}
# A table's last column of text takes the width that the others leave.
/^tab(|) expand/{
  N;N
  s/ expand\(.*\)l\.$/\1lx./
}
