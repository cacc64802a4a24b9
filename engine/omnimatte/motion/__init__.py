"""Background motion: a homography per frame, optical flow between consecutive frames, cuts, and static overlays."""
