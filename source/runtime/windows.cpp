#define WIN32_LEAN_AND_MEAN
#include <windows.h>

// These need windows.h first.
#include <aclapi.h>
#include <sddl.h>

#include <algorithm>
#include <fstream>
#include <memory>

#include "runtime/system.h"
#include "tiny_dpcpp_nn/backend.h"

namespace tdnn::runtime {
namespace {

using LocalMemory = std::unique_ptr<void, decltype(&LocalFree)>;

std::string narrow(std::wstring_view text) {
  std::string result(3 * text.size(), '\0');
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), int(text.size()), result.data(),
                                    int(result.size()), nullptr, nullptr));
  return result;
}

std::string last_error() {
  wchar_t text[512];
  const DWORD size = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                    nullptr, GetLastError(), 0, text, std::size(text), nullptr);
  const std::string message = narrow({text, size});
  return message.substr(0, message.find_last_not_of(". \r\n") + 1);
}

// This user, or one who can do anything anyway.
bool is_trusted(PSID who) {
  for (const auto kind : {WinLocalSystemSid, WinBuiltinAdministratorsSid, WinCreatorOwnerSid,
                          WinCreatorOwnerRightsSid}) {
    if (IsWellKnownSid(who, kind)) return true;
  }
  struct {
    TOKEN_USER token;
    char sid[SECURITY_MAX_SID_SIZE];
  } user;
  DWORD size = 0;
  return GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof(user), &size) &&
         EqualSid(who, user.token.User.Sid);
}

bool is_private(const std::filesystem::path& path) {
  constexpr DWORD kChanges =
      FILE_ADD_FILE | FILE_DELETE_CHILD | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;
  PSID owner = nullptr;
  PACL rules = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  const DWORD error = GetNamedSecurityInfoW(path.c_str(), SE_FILE_OBJECT,
                                            OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                                            &owner, nullptr, &rules, nullptr, &descriptor);
  const LocalMemory memory(descriptor, LocalFree);
  if (error || !rules || !is_trusted(owner)) return false;
  for (DWORD i = 0; i < rules->AceCount; i++) {
    ACCESS_ALLOWED_ACE* rule = nullptr;
    if (!GetAce(rules, i, reinterpret_cast<void**>(&rule))) return false;
    const bool allows = rule->Header.AceType == ACCESS_ALLOWED_ACE_TYPE && rule->Mask & kChanges;
    if (allows && !is_trusted(&rule->SidStart)) return false;
  }
  return true;
}

// torch's pool is Intel's, which has none of the entry points that GCC's pragmas would call. These
// are the ones that clang's do.
struct Pool {
  struct Location {
    int reserved = 0, flags = 2, more_reserved[2] = {};
    const char* source = ";unknown;unknown;0;0;;";
  };
  struct Job {
    int n_calls;
    void (*work)(const void*, int);
    const void* closure;
  };
  using Task = void(int* thread, int* rank, const Job* job);

  Pool() {
    const Library library("libiomp5md.dll", "");
    library.bind(this_thread, "__kmpc_global_thread_num");
    library.bind(set_team_size, "__kmpc_push_num_threads");
    library.bind(fork, "__kmpc_fork_call");
    library.bind(team_size, "omp_get_num_threads");
  }

  int (*this_thread)(const Location*);
  void (*set_team_size)(const Location*, int thread, int n_threads);
  void (*fork)(const Location*, int n_arguments, Task* task, ...);
  int (*team_size)();
};

const Pool* pool() {
  static const Pool* const loaded = GetModuleHandleW(L"libiomp5md.dll") ? new Pool : nullptr;
  return loaded;
}

}  // namespace

// The default folders include those that Python and torch have added, and not the current one.
Library::Library(const std::string& name, const std::string& remedy) : remedy_(remedy) {
  const auto path = std::filesystem::u8path(name).make_preferred();
  const DWORD beside = path.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
  handle_ = LoadLibraryExW(path.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | beside);
  if (handle_) return;
  const std::string reason = last_error();
  throw Unavailable(name + ": " + reason + ". " + remedy);
}

void* Library::symbol(const char* name) const {
  if (const FARPROC address = GetProcAddress(static_cast<HMODULE>(handle_), name)) {
    return reinterpret_cast<void*>(address);
  }
  throw Unavailable(std::string("the library has no function ") + name + ". " + remedy_);
}

std::string cuda_driver_name() { return "nvcuda.dll"; }

std::string nvrtc_name(int major_version) {
  return "nvrtc64_" + std::to_string(major_version) + "0_0.dll";
}

std::string environment(const char* name) {
  const std::string_view ascii = name;
  const std::wstring wide(ascii.begin(), ascii.end());
  std::wstring value(GetEnvironmentVariableW(wide.c_str(), nullptr, 0), L'\0');
  value.resize(GetEnvironmentVariableW(wide.c_str(), value.data(), DWORD(value.size())));
  return narrow(value);
}

std::string variables_named(std::string_view prefix) {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> all(GetEnvironmentStringsW(),
                                                                         FreeEnvironmentStringsW);
  std::string found;
  for (const wchar_t* entry = all.get(); entry && *entry; entry += std::wcslen(entry) + 1) {
    if (std::equal(prefix.begin(), prefix.end(), entry)) found += narrow(entry) + '\0';
  }
  return found;
}

std::filesystem::path user_caches() {
  const auto folder = std::filesystem::u8path(environment("LOCALAPPDATA"));
  return folder.is_absolute() ? folder : std::filesystem::path();
}

bool make_private_folder(const std::filesystem::path& path) {
  // Full access for the owner, the system and administrators, and nothing inherited.
  constexpr wchar_t kRules[] = L"D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)";
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  SECURITY_ATTRIBUTES attributes{sizeof(attributes), nullptr, FALSE};
  ConvertStringSecurityDescriptorToSecurityDescriptorW(kRules, SDDL_REVISION_1,
                                                       &attributes.lpSecurityDescriptor, nullptr);
  const LocalMemory memory(attributes.lpSecurityDescriptor, LocalFree);
  CreateDirectoryW(path.c_str(), &attributes);
  return std::filesystem::is_directory(path, ignored) && is_private(path);
}

// The rename fails while another process reads the old file, which then stays.
void publish_file(const std::filesystem::path& path, std::string_view content) {
  std::filesystem::path draft = path;
  draft += "." + std::to_string(GetCurrentThreadId());  // which is unique in the whole system
  std::ofstream file(draft, std::ios::binary);
  file.write(content.data(), content.size());
  file.close();
  if (!file || !MoveFileExW(draft.c_str(), path.c_str(), MOVEFILE_REPLACE_EXISTING)) {
    DeleteFileW(draft.c_str());
  }
}

const char* pool_fault() { return pool() ? nullptr : "torch has no Intel OpenMP"; }

void run_on_pool(int n_calls, int n_threads, void (*work)(const void*, int), const void* closure) {
  static const Pool::Location location;
  const Pool::Job job{n_calls, work, closure};
  Pool::Task* const task = [](int*, int* rank, const Pool::Job* job) {
    for (int i = *rank; i < job->n_calls; i += pool()->team_size()) job->work(job->closure, i);
  };
  pool()->set_team_size(&location, pool()->this_thread(&location), n_threads);
  pool()->fork(&location, 1, task, &job);
}

}  // namespace tdnn::runtime
