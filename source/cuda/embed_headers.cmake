# cmake -DROOT=include -DNAMES=a.h;b.h -DOUTPUT=headers.cpp -P embed_headers.cmake
foreach(name IN LISTS NAMES)
  file(READ "${ROOT}/${name}" text)
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "R\"embedded(${text})embedded\",\n")
endforeach()
string(SHA256 hash "${names}${texts}")
file(WRITE "${OUTPUT}" "#include \"cuda/headers.h\"
const tdnn::cuda::Headers& tdnn::cuda::headers() {
  static const Headers embedded{{${names}}, {${texts}}, \"${hash}\"};
  return embedded;
}
")
